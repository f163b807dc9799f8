/* A bouncing ball with a thruster, as an FMI 2.0 or 3.0 model-exchange unit.
 *
 * A bounce is a state event, and a kick of 1 m/s every 0.4 s is a time event. Like a strict real
 * unit, it takes its tunable parameter only in event mode. With most_bounces at 1, it also reports a
 * nominal of 0, as some real units do. Compile with -DFMI=2 or -DFMI=3.
 */
#include <stdlib.h>

enum { TIME, THRUST, HEIGHT, SPEED, BOUNCES, KICKS, GRAVITY, FAIL_AT, MOST_BOUNCES, ACCELERATION, COUNT };
enum { OK, ERROR = 3 };

#if FMI == 2
#include "fmi2Functions.h"
#define F(name) fmi2Status fmi2##name
#else
#include "fmi3Functions.h"
#define F(name) fmi3Status fmi3##name
#endif

typedef struct {
    double v[COUNT];
    int continuous;
} Ball;

#define V ((Ball *)b)->v
#define NEXT_KICK (0.4 * (V[KICKS] + 1))

F(Reset)(void *b) {
    *(Ball *)b = (Ball){.v = {[HEIGHT] = 1, [GRAVITY] = 9.81, [FAIL_AT] = 1e9, [MOST_BOUNCES] = 1e9}};
    return OK;
}

static void *create(void) {
    void *b = malloc(sizeof(Ball));
#if FMI == 2
    fmi2Reset(b);
#else
    fmi3Reset(b);
#endif
    return b;
}

static int get(void *b, const unsigned refs[], size_t n, double out[]) {
    for (size_t i = 0; i < n; i++) out[i] = V[refs[i]];
    return OK;
}

static int set(void *b, const unsigned refs[], size_t n, const double in[]) {
    for (size_t i = 0; i < n; i++) {
        if (refs[i] == GRAVITY && ((Ball *)b)->continuous) return ERROR;
        V[refs[i]] = in[i];
    }
    return OK;
}

static int slopes(void *b, double out[]) {
    out[0] = V[SPEED];
    out[1] = V[THRUST] - V[GRAVITY];
    return V[TIME] > V[FAIL_AT] ? ERROR : OK;
}

/* Returns whether the ball has had enough. */
static int event(void *b) {
    if (V[HEIGHT] <= 0 && V[SPEED] < 0) {
        V[HEIGHT] = 1e-12;
        V[SPEED] *= -0.9;
        V[BOUNCES]++;
    }
    if (V[TIME] >= NEXT_KICK) {
        V[SPEED]++;
        V[KICKS]++;
    }
    return V[BOUNCES] >= V[MOST_BOUNCES];
}

F(ExitInitializationMode)(void *b) { return OK; }
F(Terminate)(void *b) { return OK; }
F(EnterEventMode)(void *b) { ((Ball *)b)->continuous = 0; return OK; }
F(EnterContinuousTimeMode)(void *b) { ((Ball *)b)->continuous = 1; return OK; }
F(SetTime)(void *b, double t) { V[TIME] = t; return OK; }
F(SetContinuousStates)(void *b, const double x[], size_t n) { V[HEIGHT] = x[0]; V[SPEED] = x[1]; return OK; }
F(GetContinuousStates)(void *b, double x[], size_t n) { x[0] = V[HEIGHT]; x[1] = V[SPEED]; return OK; }
F(GetNominalsOfContinuousStates)(void *b, double x[], size_t n) { x[0] = 1; x[1] = V[MOST_BOUNCES] > 1; return OK; }
F(GetEventIndicators)(void *b, double z[], size_t n) { z[0] = V[HEIGHT]; return OK; }

#if FMI == 2

void *fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                      const fmi2CallbackFunctions *f, int visible, int log) { return create(); }
void fmi2FreeInstance(void *b) { free(b); }
F(SetupExperiment)(void *b, int has_tolerance, double tolerance, double start, int has_stop, double stop) { return OK; }
F(EnterInitializationMode)(void *b) { return OK; }
F(GetReal)(void *b, const unsigned refs[], size_t n, double out[]) { return get(b, refs, n, out); }
F(SetReal)(void *b, const unsigned refs[], size_t n, const double in[]) { return set(b, refs, n, in); }
F(GetDerivatives)(void *b, double out[], size_t n) { return slopes(b, out); }
F(CompletedIntegratorStep)(void *b, int no_rollback, int *is_event, int *stop) { return *is_event = *stop = 0; }
F(NewDiscreteStates)(void *b, fmi2EventInfo *info) {
    int stop = event(b);
    *info = (fmi2EventInfo){0, stop, 0, 1, 1, NEXT_KICK};
    return OK;
}

#else

void *fmi3InstantiateModelExchange(fmi3String name, fmi3String token, fmi3String resources, bool visible,
                                   bool logging, void *environment, fmi3LogMessageCallback log) { return create(); }
void fmi3FreeInstance(void *b) { free(b); }
F(EnterInitializationMode)(void *b, bool has_tolerance, double tolerance, double start, bool has_stop, double stop) { return OK; }
F(GetFloat64)(void *b, const unsigned refs[], size_t n, double out[], size_t count) { return get(b, refs, n, out); }
F(SetFloat64)(void *b, const unsigned refs[], size_t n, const double in[], size_t count) { return set(b, refs, n, in); }
F(GetContinuousStateDerivatives)(void *b, double out[], size_t n) { return slopes(b, out); }
F(CompletedIntegratorStep)(void *b, bool no_rollback, bool *is_event, bool *stop) { return *is_event = *stop = 0; }
F(UpdateDiscreteStates)(void *b, bool *again, bool *stop, bool *nominals, bool *states, bool *scheduled, double *when) {
    *stop = event(b);
    *again = *nominals = 0;
    *states = *scheduled = 1;
    *when = NEXT_KICK;
    return OK;
}

#endif
