/* An aggregate is one row of `functions`, and the planner that it names. */
#include "ops/group_by/functions.h"

#include <stdio.h>

typedef struct function {
    const char *noun;
    bool (*plan)(const struct function *function, const mgi_type_t *type,
                 mgi_aggregate_plan_t *plan);
    bool is_minimum, takes_root, is_sample;
} function_t;

static void add_state(mgi_aggregate_plan_t *plan, mgi_operation_t operation, bool is_minimum)
{
    plan->states[plan->state_count++] = (mgi_accumulation_t){operation, MGI_NONE, is_minimum};
}

static void make(mgi_aggregate_plan_t *plan, mgi_formula_t formula, const char *format,
                 uint32_t width)
{
    snprintf(plan->format, sizeof(plan->format), "%s", format);
    plan->finish.formula = formula;
    plan->finish.out.width = width;
}

static bool is_summed(const mgi_type_t *type)
{
    return type->domain >= MGI_DOMAIN_BOOLEAN && type->domain <= MGI_DOMAIN_FLOAT &&
           type->width <= 16;
}

// NOLINTBEGIN(misc-unused-parameters): the planners share one signature
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool plan_count(const function_t *function, const mgi_type_t *type,
                       mgi_aggregate_plan_t *plan)
{
    add_state(plan, MGI_OPERATION_COUNT, false);
    make(plan, MGI_FORMULA_COUNT, "l", 8);
    plan->reads_only_nulls = plan->is_state = true;
    return true;
}

static bool plan_distinct(const function_t *function, const mgi_type_t *type,
                          mgi_aggregate_plan_t *plan)
{
    plan_count(function, type, plan);
    plan->reads_only_nulls = false;
    plan->takes_distinct_values = true;
    return type->domain != MGI_DOMAIN_NESTED;
}

static bool plan_sum(const function_t *function, const mgi_type_t *type, mgi_aggregate_plan_t *plan)
{
    const bool is_real = type->domain == MGI_DOMAIN_FLOAT;
    add_state(plan, is_real ? MGI_OPERATION_SUM_REAL : MGI_OPERATION_SUM, false);
    make(plan, MGI_FORMULA_DECIMAL, "g", 16);
    if (!is_real)
        snprintf(plan->format, sizeof(plan->format), "d:38,%d", type->scale);
    plan->is_state = type->width < 16;
    plan->if_overflow = MGI_ERR_INVALID;
    return is_summed(type);
}

static bool plan_sum_int64(const function_t *function, const mgi_type_t *type,
                           mgi_aggregate_plan_t *plan)
{
    const bool has_sum = plan_sum(function, type, plan);
    plan->if_overflow = MGI_ERR_OVERFLOW;
    if (type->domain == MGI_DOMAIN_BOOLEAN || type->domain == MGI_DOMAIN_INTEGER) {
        make(plan, MGI_FORMULA_INT64, "l", 8);
        plan->is_state = false;
    }
    return has_sum;
}

static bool plan_mean(const function_t *function, const mgi_type_t *type,
                      mgi_aggregate_plan_t *plan)
{
    add_state(plan, type->domain == MGI_DOMAIN_FLOAT ? MGI_OPERATION_SUM_REAL : MGI_OPERATION_SUM,
              false);
    add_state(plan, MGI_OPERATION_COUNT, false);
    make(plan, MGI_FORMULA_MEAN, "g", 8);
    return is_summed(type);
}

static bool plan_variance(const function_t *function, const mgi_type_t *type,
                          mgi_aggregate_plan_t *plan)
{
    add_state(plan, MGI_OPERATION_MOMENTS, false);
    make(plan, MGI_FORMULA_VARIANCE, "g", 8);
    return type->domain >= MGI_DOMAIN_BOOLEAN && type->domain <= MGI_DOMAIN_FLOAT;
}

#pragma GCC diagnostic pop
// NOLINTEND(misc-unused-parameters)

static bool plan_extreme(const function_t *function, const mgi_type_t *type,
                         mgi_aggregate_plan_t *plan)
{
    plan->is_state =
        type->class_of > MGI_CLASS_FLOAT || type->width > 8 || type->domain == MGI_DOMAIN_NULL;
    add_state(plan, plan->is_state ? MGI_OPERATION_BEST_ROW : MGI_OPERATION_EXTREME,
              function->is_minimum);
    make(plan, MGI_FORMULA_EXTREME, "", type->width);
    plan->finish.out.class_of = (uint8_t)type->class_of;
    return type->domain != MGI_DOMAIN_NESTED;
}

static const function_t functions[] = {
    [MGI_FUNCTION_SUM] = {"sum", .plan = plan_sum},
    [MGI_FUNCTION_COUNT] = {"count", .plan = plan_count},
    [MGI_FUNCTION_MIN] = {"minimum", plan_extreme, .is_minimum = true},
    [MGI_FUNCTION_MAX] = {"maximum", .plan = plan_extreme},
    [MGI_FUNCTION_MEAN] = {"mean", .plan = plan_mean},
    [MGI_FUNCTION_COUNT_DISTINCT] = {"count of distinct values", .plan = plan_distinct},
    [MGI_FUNCTION_VARIANCE] = {"variance", plan_variance, .is_sample = true},
    [MGI_FUNCTION_STDDEV] = {"standard deviation", plan_variance, .takes_root = true,
                             .is_sample = true},
    [MGI_FUNCTION_VARIANCE_POP] = {"variance", .plan = plan_variance},
    [MGI_FUNCTION_STDDEV_POP] = {"standard deviation", plan_variance, .takes_root = true},
    [MGI_FUNCTION_SUM_INT64] = {"sum", .plan = plan_sum_int64},
};

mgi_status_t mgi_aggregate_plan_for(const mgi_aggregate_t *aggregate, const mgi_type_t *type,
                                    mgi_aggregate_plan_t *plan)
{
    if ((unsigned)aggregate->function >= sizeof(functions) / sizeof(*functions) ||
        !aggregate->name || (!type && aggregate->function != MGI_FUNCTION_COUNT))
        return mgi_fail(MGI_ERR_INVALID, "it needs an mgi_function_t, a name and, but for "
                                         "MGI_FUNCTION_COUNT, a column");
    const function_t *function = &functions[aggregate->function];
    *plan = (mgi_aggregate_plan_t){.finish = {.is_minimum = function->is_minimum,
                                              .takes_root = function->takes_root,
                                              .is_sample = function->is_sample,
                                              .unit = type ? pow(10, type->scale) : 1}};
    if (function->plan(function, type, plan))
        return MGI_OK;
    return mgi_fail(MGI_ERR_UNSUPPORTED,
                    "column '%s', of format '%s', has no %s; cast it to a number",
                    aggregate->column, type ? type->schema->format : "", function->noun);
}

mgi_status_t mgi_aggregate_plan_finish(mgi_op_worker_t *worker, const mgi_aggregate_plan_t *plan,
                                       const mgi_column_t *const *states, uint64_t *overflow,
                                       mgi_column_t *out)
{
    mgi_finish_args_t args = plan->finish;
    const bool is_count = args.formula == MGI_FORMULA_COUNT,
               has_nulls = states[0]->values.validity.data;
    *out = *states[0];
    if (plan->is_state && !(is_count && has_nulls))
        return MGI_OK;
    MGI_TRY(mgi_column_new(worker, states[0]->rows, args.out.width, args.out.class_of, out));
    if ((has_nulls && !is_count) || args.is_sample)
        MGI_TRY(mgi_column_add_validity(worker, out));
    args.overflow = overflow;
    args.count = out->rows;
    args.states = states[0]->values;
    args.counts = states[plan->state_count - 1]->values;
    args.out = out->values;
    return mgi_run_finish(worker, &args);
}

mgi_status_t mgi_aggregate_plan_overflowed(const mgi_aggregate_plan_t *plan, const char *name)
{
    return plan->finish.formula == MGI_FORMULA_INT64
               ? mgi_fail(plan->if_overflow,
                          "a sum in column '%s' overflows an int64; cast its input to a decimal or "
                          "a float",
                          name)
               : mgi_fail(plan->if_overflow,
                          "a sum in column '%s' has over 38 digits; cast its input to a float",
                          name);
}
