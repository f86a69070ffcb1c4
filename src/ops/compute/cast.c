#include "ops/compute/cast.h"

#include "ops/compute/keys.h"
#include "ops/compute/take.h"

#define SECONDS_A_DAY 86400U
#define BITS_OF_A_DAY 17U

static bool is_exact(const mgi_type_t *type)
{
    return type->domain == MGI_DOMAIN_INTEGER || type->domain == MGI_DOMAIN_DECIMAL;
}

/* Casts both to integers of the finer unit, wide enough for any value of either type. */
static bool plan_integers(const mgi_type_t *const *types, mgi_cast_t *casts)
{
    const int32_t scale = types[0]->scale > types[1]->scale ? types[0]->scale : types[1]->scale;
    const bool is_signed =
        types[0]->class_of == MGI_CLASS_SIGNED || types[1]->class_of == MGI_CLASS_SIGNED;
    uint32_t width = 1;
    for (int i = 0; i < 2; i++) {
        mgi_cast_args_t *args = &casts[i].args;
        args->digits = (uint32_t)(scale - types[i]->scale);
        args->factor = types[i]->counts_days && !types[!i]->counts_days ? SECONDS_A_DAY : 1;
        const uint32_t bits = 8 * types[i]->width + (args->digits * 10 + 2) / 3 +
                              (args->factor > 1 ? BITS_OF_A_DAY : 0) +
                              (is_signed && types[i]->class_of == MGI_CLASS_UNSIGNED);
        while (8 * width < bits)
            width *= 2;
    }
    for (int i = 0; i < 2; i++) {
        casts[i].class_of = is_signed ? MGI_CLASS_SIGNED : MGI_CLASS_UNSIGNED;
        casts[i].args.out_width = width;
        casts[i].is_needed = width != types[i]->width;
    }
    return width <= 8 * MGI_MAX_CAST_WORDS;
}

static void plan_reals(const mgi_type_t *const *types, mgi_cast_t *casts)
{
    const bool are_alike =
        types[0]->domain == types[1]->domain && types[0]->width == types[1]->width;
    for (int i = 0; i < 2; i++)
        casts[i] =
            (mgi_cast_t){!are_alike && (is_exact(types[i]) || types[i]->width != 8),
                         MGI_CLASS_FLOAT,
                         {.out_width = 8, .makes_reals = true, .unit = pow(10, types[i]->scale)}};
}

bool mgi_casts_plan(const mgi_type_t *one, const mgi_type_t *other, mgi_cast_t *casts)
{
    const mgi_type_t *types[] = {mgi_type_values(one), mgi_type_values(other)};
    const mgi_domain_t domain = types[0]->domain;
    bool has_float = false, are_numbers = true;
    casts[0] = casts[1] = (mgi_cast_t){0};
    for (int i = 0; i < 2; i++) {
        has_float |= types[i]->domain == MGI_DOMAIN_FLOAT;
        are_numbers &= is_exact(types[i]) || types[i]->domain == MGI_DOMAIN_FLOAT;
        if (types[i]->domain == MGI_DOMAIN_NULL) {
            casts[i] = (mgi_cast_t){true, types[!i]->class_of, {.out_width = types[!i]->width}};
            return true;
        }
    }
    if (are_numbers && has_float)
        plan_reals(types, casts);
    else if (are_numbers || (domain == types[1]->domain && domain >= MGI_DOMAIN_INSTANT &&
                             domain <= MGI_DOMAIN_DURATION))
        return plan_integers(types, casts);
    return are_numbers || (domain == types[1]->domain &&
                           (domain != MGI_DOMAIN_INTERVAL || types[0]->width == types[1]->width));
}

mgi_status_t mgi_cast(mgi_op_worker_t *worker, const mgi_cast_t *cast, const mgi_column_t *column,
                      mgi_column_t *out)
{
    mgi_cast_args_t args = cast->args;
    const mgi_column_t *leaf = column->nesting == MGI_DICTIONARY ? column->children : column;
    if (!leaf->values.layout) {
        *out = (mgi_column_t){
            .rows = column->rows,
            .values = {.width = args.out_width, .class_of = (uint8_t)cast->class_of}};
        return MGI_OK;
    }
    mgi_column_t nulls = *column;
    MGI_TRY(mgi_reduce_to_validity(worker, &nulls));
    MGI_TRY(mgi_column_new(worker, column->rows, args.out_width, cast->class_of, out));
    out->values.validity = nulls.values.validity;
    out->owners[MGI_OWNS_VALIDITY] = nulls.owners[MGI_OWNS_VALIDITY];
    args.count = column->rows;
    args.key = mgi_key_of(column);
    args.out = (char *)out->values.data;
    return mgi_run_cast(worker, &args);
}
