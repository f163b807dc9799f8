/* A cart on a spring, as an FMI 2.0 or 3.0 co-simulation unit:
 *
 *   mass * acceleration = gear * force + weights . push - stiffness * position - damping * velocity
 *
 * Compile with -DFMI=2 or -DFMI=3. Faults to switch on:
 *   NO_RESET     reset fails
 *   FALSE_RESET  reset reports success and does nothing
 *   ONCE         a process gets one instance in its whole life
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Value references. An FMI 3.0 array has the reference of its first element. */
enum {
    TIME, FORCE, POSITION, VELOCITY, MASS, STIFFNESS, DAMPING, POSITION0, VELOCITY0,
    FAIL_AT, STOP_AT, CRASH_AT, GEAR, BRAKE, MOVING_RIGHT, LABEL, LABEL_LENGTH,
    PUSH, PUSH_2, WEIGHTS, WEIGHTS_2, BOTH, BOTH_2, TABLE, CORNER = TABLE + 6, STEPS,
    LOG_FORCE, COUNT
};
enum { OK, WARNING, DISCARD, ERROR };
enum { INSTANTIATED, INITIALISING, STEPPING, TERMINATED, FAILED };

#if FMI == 2
#include "fmi2Functions.h"
typedef fmi2CallbackLogger Logger;
#define LOG(c, status, ...) (c)->log((c)->environment, "cart", (int)status, "log", __VA_ARGS__)
#else
#include "fmi3Functions.h"
typedef fmi3LogMessageCallback Logger;
#define LOG(c, status, ...) do { \
        char line[200]; \
        snprintf(line, sizeof line, __VA_ARGS__); \
        (c)->log((c)->environment, (int)status, "log", line); \
    } while (0)
#endif

typedef struct {
    double v[COUNT];
    int mode, stopped;
    Logger log;
    void *environment;
} Cart;

static void defaults(Cart *c) {
    memset(c->v, 0, sizeof c->v);
    c->v[MASS] = c->v[STIFFNESS] = c->v[POSITION0] = c->v[GEAR] = 1;
    c->v[WEIGHTS] = c->v[WEIGHTS_2] = 1;
    c->v[DAMPING] = 0.1;
    c->v[FAIL_AT] = c->v[STOP_AT] = c->v[CRASH_AT] = 1e9;
    c->mode = INSTANTIATED;
    c->stopped = 0;
}

static Cart *create(Logger log, void *environment) {
    Cart *c = calloc(1, sizeof *c);
    c->log = log;
    c->environment = environment;
#ifdef ONCE
    /* Not a static variable: a second copy of this library would have its own. */
    if (getenv("CART_IS_TAKEN")) {
        LOG(c, ERROR, "this process has had its one instance");
        free(c);
        return NULL;
    }
    setenv("CART_IS_TAKEN", "1", 1);
    puts("The cart prints to standard output, as real units do.");
    fflush(stdout);
#endif
    defaults(c);
    return c;
}

static int fail(Cart *c, const char *why, double value) {
    LOG(c, ERROR, "%s %g", why, value);
    c->mode = FAILED;
    return ERROR;
}

static int move_on(Cart *c, int from, int to) {
    if (c->mode != from) return fail(c, "call not allowed in mode", c->mode);
    c->mode = to;
    return OK;
}

static int reset(Cart *c) {
#if defined NO_RESET
    return fail(c, "reset is not supported in mode", c->mode);
#elif defined FALSE_RESET
    c->mode = INSTANTIATED;
#else
    defaults(c);
#endif
    return OK;
}

static int initialise(Cart *c) {
    if (c->v[MASS] <= 0) return fail(c, "mass must be positive, not", c->v[MASS]);
    c->v[POSITION] = c->v[POSITION0];
    c->v[VELOCITY] = c->v[VELOCITY0];
    return move_on(c, INITIALISING, STEPPING);
}

static int step(Cart *c, double t, double h) {
    double *v = c->v, dt = h / 100;
    if (move_on(c, STEPPING, STEPPING)) return ERROR;
    if (fabs(t - v[TIME]) > 1e-9) return fail(c, "the step must start at", v[TIME]);
    if (t + h > v[CRASH_AT]) raise(SIGKILL);
    if (t + h > v[FAIL_AT]) return fail(c, "the solver did not converge at", v[FAIL_AT]);
    double force = v[GEAR] * v[FORCE] + v[WEIGHTS] * v[PUSH] + v[WEIGHTS_2] * v[PUSH_2];
    double damping = v[DAMPING] + v[BRAKE];
    for (int i = 0; i < 100; i++) {
        v[VELOCITY] += dt * (force - v[STIFFNESS] * v[POSITION] - damping * v[VELOCITY]) / v[MASS];
        v[POSITION] += dt * v[VELOCITY];
    }
    v[TIME] = t + h;
    v[STEPS]++;
    c->stopped = v[TIME] >= v[STOP_AT];
    return OK;
}

static double get(Cart *c, unsigned reference) {
    switch (reference) {
    case BOTH: return c->v[POSITION];
    case BOTH_2: return c->v[VELOCITY];
    case MOVING_RIGHT: return c->v[VELOCITY] > 0;
    case LOG_FORCE: return log(c->v[FORCE]);
    case CORNER: return c->v[TABLE + 2]; /* The first row's last element. */
    default: return c->v[reference];
    }
}

static size_t width(unsigned reference) {
    if (FMI == 2) return 1;
    if (reference == TABLE) return 6;
    return reference == PUSH || reference == WEIGHTS || reference == BOTH ? 2 : 1;
}

#define EACH(statement) \
    size_t k = 0; \
    for (size_t i = 0; i < n; i++) \
        for (unsigned r = refs[i]; r < refs[i] + width(refs[i]); r++, k++) statement

#if FMI == 2

#define ACCESS(Type) \
    fmi2Status fmi2Get##Type(fmi2Component c, const unsigned refs[], size_t n, fmi2##Type out[]) { \
        EACH(out[k] = get(c, r)); \
        return fmi2OK; \
    } \
    fmi2Status fmi2Set##Type(fmi2Component c, const unsigned refs[], size_t n, const fmi2##Type in[]) { \
        EACH(((Cart *)c)->v[r] = in[k]); \
        return fmi2OK; \
    }
ACCESS(Real) ACCESS(Integer) ACCESS(Boolean)

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *f, fmi2Boolean visible, fmi2Boolean log) {
    return create(f->logger, f->componentEnvironment);
}
fmi2Status fmi2SetString(fmi2Component c, const unsigned refs[], size_t n, const fmi2String in[]) {
    ((Cart *)c)->v[LABEL_LENGTH] = strlen(in[0]);
    return fmi2OK;
}
fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance,
                               fmi2Real start, fmi2Boolean has_stop, fmi2Real stop) {
    ((Cart *)c)->v[TIME] = start;
    return fmi2OK;
}
fmi2Status fmi2DoStep(fmi2Component c, fmi2Real t, fmi2Real h, fmi2Boolean no_rollback) {
    int status = step(c, t, h);
    return ((Cart *)c)->stopped ? DISCARD : status;
}
fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Boolean *value) {
    *value = ((Cart *)c)->stopped;
    return fmi2OK;
}
fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return move_on(c, INSTANTIATED, INITIALISING); }
fmi2Status fmi2ExitInitializationMode(fmi2Component c) { return initialise(c); }
fmi2Status fmi2Terminate(fmi2Component c) { return move_on(c, STEPPING, TERMINATED); }
fmi2Status fmi2Reset(fmi2Component c) { return reset(c); }
void fmi2FreeInstance(fmi2Component c) { free(c); }

#else

#define ACCESS(Type) \
    fmi3Status fmi3Get##Type(fmi3Instance c, const unsigned refs[], size_t n, fmi3##Type out[], size_t count) { \
        EACH(if (k < count) out[k] = get(c, r)); \
        return k == count ? OK : fail(c, "wrong number of values:", count); \
    } \
    fmi3Status fmi3Set##Type(fmi3Instance c, const unsigned refs[], size_t n, const fmi3##Type in[], size_t count) { \
        EACH(if (k < count) ((Cart *)c)->v[r] = in[k]); \
        return k == count ? OK : fail(c, "wrong number of values:", count); \
    }
ACCESS(Float64) ACCESS(Int32) ACCESS(Boolean)

fmi3Instance fmi3InstantiateCoSimulation(
    fmi3String name, fmi3String token, fmi3String resources, fmi3Boolean visible,
    fmi3Boolean logging, fmi3Boolean events, fmi3Boolean early_return, const unsigned required[],
    size_t n_required, fmi3InstanceEnvironment environment, fmi3LogMessageCallback log,
    fmi3IntermediateUpdateCallback update) {
    return create(log, environment);
}
fmi3Status fmi3SetString(fmi3Instance c, const unsigned refs[], size_t n, const fmi3String in[], size_t count) {
    ((Cart *)c)->v[LABEL_LENGTH] = strlen(in[0]);
    return fmi3OK;
}
fmi3Status fmi3EnterInitializationMode(fmi3Instance c, fmi3Boolean has_tolerance, double tolerance,
                                       double start, fmi3Boolean has_stop, double stop) {
    ((Cart *)c)->v[TIME] = start;
    return move_on(c, INSTANTIATED, INITIALISING);
}
fmi3Status fmi3DoStep(fmi3Instance c, double t, double h, fmi3Boolean no_rollback, fmi3Boolean *event,
                      fmi3Boolean *terminate, fmi3Boolean *early, double *reached) {
    int status = step(c, t, h);
    *event = *early = 0;
    *terminate = ((Cart *)c)->stopped;
    *reached = ((Cart *)c)->v[TIME];
    return status;
}
fmi3Status fmi3ExitInitializationMode(fmi3Instance c) { return initialise(c); }
fmi3Status fmi3Terminate(fmi3Instance c) { return move_on(c, STEPPING, TERMINATED); }
fmi3Status fmi3Reset(fmi3Instance c) { return reset(c); }
void fmi3FreeInstance(fmi3Instance c) { free(c); }

#endif
