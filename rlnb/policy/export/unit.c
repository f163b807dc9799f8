// FMI 2.0 co-simulation around the policy above, which the UNIT_ macros describe.

#include <stdlib.h>
#include <string.h>

#include "fmi2Functions.h"

// The standard fixes every function's parameters, and this unit needs few of them.
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

// The value references: the inputs, the outputs, and then the sample time.
enum { OUTPUTS = UNIT_INPUTS, PERIOD = UNIT_INPUTS + UNIT_OUTPUTS, VALUES };

typedef struct {
    double values[VALUES];
    double start, time;
    double samples; // how many have been taken
    int is_stepping;
    int has_news; // The inputs have been set since the last step.
#ifdef UNIT_STATE
    UNIT_STATE state;
#endif
} Controller;

typedef struct {
    Controller controller;
    fmi2CallbackLogger logger;
    fmi2ComponentEnvironment environment;
    char name[256];
} Unit;

static Controller *controller_of(fmi2Component c) { return &((Unit *)c)->controller; }

static fmi2Status report(fmi2Component c, fmi2Status status, const char *message)
{
    const Unit *unit = c;
    const char *category = status == fmi2Warning ? "logStatusWarning" : "logStatusError";
    if (unit->logger) unit->logger(unit->environment, unit->name, status, category, message);
    return status;
}

static void act(Controller *controller)
{
    double *outputs = &controller->values[OUTPUTS];
#ifdef UNIT_STATE
    UNIT_ACT(&controller->state, UNIT_ARGUMENTS(controller->values), outputs);
#else
    UNIT_ACT(UNIT_ARGUMENTS(controller->values), outputs);
#endif
#ifdef UNIT_CHOICES
    static const double choices[] = {UNIT_CHOICES};
    for (long i = 1; i < UNIT_OUTPUTS; i++) {
        if (isnan(outputs[0])) outputs[i] = outputs[0];
        else outputs[i] = choices[(long)(outputs[0] - UNIT_FIRST_CHOICE) * (UNIT_OUTPUTS - 1) + i - 1];
    }
#endif
}

// How many sample times lie between `time` and the next sample, which is due if that is positive.
static double past_next_sample(const Controller *controller, double time)
{
    return (time - controller->start) / controller->values[PERIOD] - controller->samples;
}

// A master that adds up its steps misses each sample's time by a rounding error.
static const double slack = 1e-4;

const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }

fmi2Status fmi2Reset(fmi2Component c)
{
    const Controller fresh = {.values = {UNIT_STARTS, [PERIOD] = UNIT_PERIOD}, .has_news = 1};
    *controller_of(c) = fresh;
    return fmi2OK;
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *functions, fmi2Boolean visible, fmi2Boolean logging)
{
    Unit *unit = functions && name && guid ? calloc(1, sizeof(Unit)) : NULL;
    if (!unit) return NULL;
    unit->logger = functions->logger;
    unit->environment = functions->componentEnvironment;
    strncpy(unit->name, name, sizeof unit->name - 1);
    if (type != fmi2CoSimulation || strcmp(guid, UNIT_GUID) != 0) {
        report(unit, fmi2Error, "This is a co-simulation unit with the GUID " UNIT_GUID ".");
        free(unit);
        return NULL;
    }
    fmi2Reset(unit);
    return unit;
}

void fmi2FreeInstance(fmi2Component c) { free(c); }

fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real start,
                               fmi2Boolean has_stop, fmi2Real stop)
{
    controller_of(c)->start = controller_of(c)->time = start;
    return fmi2OK;
}

fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference references[], size_t count, const fmi2Real values[])
{
    Controller *controller = controller_of(c);
    for (size_t i = 0; i < count; i++) {
        const int is_period = references[i] == PERIOD && !controller->is_stepping;
        if (references[i] >= OUTPUTS && !(is_period && values[i] >= 0 && isfinite(values[i])))
            return report(c, fmi2Error, "Set only inputs, and before the first step a sample_time of 0 or more.");
        controller->values[references[i]] = values[i];
        controller->has_news = 1;
    }
    return fmi2OK;
}

fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference references[], size_t count, fmi2Real values[])
{
    // At a sample's time the outputs answer new inputs at once. Only a step makes that sample count.
    Controller copy = *controller_of(c);
    if (copy.has_news && (copy.values[PERIOD] == 0 || past_next_sample(&copy, copy.time) > -slack)) act(&copy);
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= VALUES) return report(c, fmi2Error, "There is no such variable.");
        values[i] = copy.values[references[i]];
    }
    return fmi2OK;
}

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean no_rollback)
{
    Controller *controller = controller_of(c);
    const double before = controller->samples, period = controller->values[PERIOD];
    if (!(step > 0 && isfinite(time + step))) return report(c, fmi2Error, "A step must be longer than 0.");
    controller->time = time + step;
    while (period == 0 ? controller->samples == before
                       : past_next_sample(controller, controller->time) > slack * fmin(1, step / period)) {
        act(controller);
        controller->samples++;
    }
    controller->is_stepping = 1;
    controller->has_news = 0;
    if (controller->samples > before && isnan(controller->values[OUTPUTS]))
        return report(c, fmi2Warning, "An input is NaN, too large, or outside its discrete space. The outputs are NaN.");
    return fmi2OK;
}

fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t count, const fmi2String names[]) { return fmi2OK; }
fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2ExitInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2Terminate(fmi2Component c) { return fmi2OK; }

// Every variable is Real.
#define NO_VARIABLES(function, Type) \
    fmi2Status function(fmi2Component c, const fmi2ValueReference references[], size_t count, Type values[]) \
    { return count ? report(c, fmi2Error, "There is no such variable.") : fmi2OK; }
NO_VARIABLES(fmi2GetInteger, fmi2Integer)
NO_VARIABLES(fmi2GetBoolean, fmi2Boolean)
NO_VARIABLES(fmi2GetString, fmi2String)
NO_VARIABLES(fmi2SetInteger, const fmi2Integer)
NO_VARIABLES(fmi2SetBoolean, const fmi2Boolean)
NO_VARIABLES(fmi2SetString, const fmi2String)

// A step always succeeds at once, so there is no status to ask for.
#define NO_STATUS(function, Type) \
    fmi2Status function(fmi2Component c, const fmi2StatusKind kind, Type *value) { return fmi2Discard; }
NO_STATUS(fmi2GetStatus, fmi2Status)
NO_STATUS(fmi2GetRealStatus, fmi2Real)
NO_STATUS(fmi2GetIntegerStatus, fmi2Integer)
NO_STATUS(fmi2GetBooleanStatus, fmi2Boolean)
NO_STATUS(fmi2GetStringStatus, fmi2String)

// The description offers none of these, but the standard has every unit export them.
#define NOT_OFFERED { return report(c, fmi2Error, "This unit does not offer that function."); }
fmi2Status fmi2CancelStep(fmi2Component c) NOT_OFFERED
fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *state) NOT_OFFERED
fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate state) NOT_OFFERED
fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *state) NOT_OFFERED
fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate state, size_t *size) NOT_OFFERED
fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate state, fmi2Byte bytes[], size_t size) NOT_OFFERED
fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *state) NOT_OFFERED
fmi2Status fmi2GetDirectionalDerivative(fmi2Component c, const fmi2ValueReference unknowns[], size_t unknown_count,
                                        const fmi2ValueReference knowns[], size_t known_count,
                                        const fmi2Real seed[], fmi2Real result[]) NOT_OFFERED
fmi2Status fmi2SetRealInputDerivatives(fmi2Component c, const fmi2ValueReference references[], size_t count,
                                       const fmi2Integer orders[], const fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2GetRealOutputDerivatives(fmi2Component c, const fmi2ValueReference references[], size_t count,
                                        const fmi2Integer orders[], fmi2Real values[]) NOT_OFFERED
