/* Setting a join up, and the order of its phases. */
#include "ops/join/join.h"

#include "ops/table/arrow.h"

/* ---- Running -------------------------------------------------------------------------------- */

static mgi_status_t probe(mgi_join_t *join)
{
    mgi_result_t *result = &join->result;
    mgi_context_t *context = &result->context;
    const bool is_first = !join->is_built;
    if (is_first)
        MGI_TRY(mgi_agree(context, mgi_join_build(join)));
    join->is_built = true;
    MGI_EACH_WORKER (worker, context)
        mgi_free_since(worker, join->joiners[worker->index].built_mark);
    if (!is_first && !join->has_tables)
        MGI_TRY(mgi_agree(context, mgi_join_keep_tables(join)));
    MGI_TRY(mgi_result_step(result, &result->reader, mgi_join_probe, join->build.keeps_unmatched));
    if (result->skips_step) {
        mgi_join_free_build(join);
        mgi_reader_rewind(&join->build_reader);
        return MGI_OK;
    }
    join->has_stepped = true;
    join->probed_rows += join->sizes.probe_rows;
    join->probed_bytes += join->sizes.probe_bytes;
    /* A rebuilt table would not know which rows have matched. */
    if (join->build.keeps_unmatched || mgi_join_is_uniform(join))
        join->can_rebuild = result->reader.can_spill = false;
    return MGI_OK;
}

static mgi_status_t advance(mgi_result_t *result)
{
    mgi_join_t *join = (mgi_join_t *)result;
    for (;;) {
        const mgi_status_t status = join->is_last ? MGI_END : probe(join);
        if (status == MGI_ERR_NO_MEMORY && join->can_rebuild &&
            !result->context.options.never_spills) {
            mgi_join_free_build(join);
            MGI_TRY(mgi_result_recover(result));
            MGI_TRY(mgi_join_partition(join));
        } else if (status == MGI_END && join->parts) {
            mgi_join_free_build(join);
            MGI_TRY(mgi_join_next_part(join));
        } else {
            return status;
        }
    }
}

static const mgi_operator_t operator_kind = {"mgi_op_join", sizeof(mgi_join_t), advance,
                                             .refill = mgi_join_refill,
                                             .output_goes_anywhere = true};

/* ---- Set-up --------------------------------------------------------------------------------- */

static mgi_status_t use_keys(mgi_side_t *probe, mgi_side_t *build)
{
    const uint32_t count = probe->reader->keys.count;
    if (!count || count != build->reader->keys.count)
        return mgi_fail(MGI_ERR_INVALID,
                        "the probe side has %u keys, and the build side %u; give both as many, "
                        "and at least one",
                        count, build->reader->keys.count);
    probe->key_count = build->key_count = count;
    MGI_TRY(mgi_reader_use_keys(probe->reader, probe->given_keys));
    MGI_TRY(mgi_reader_use_keys(build->reader, build->given_keys));
    for (uint32_t i = 0; i < count; i++) {
        const mgi_import_t *one = &probe->reader->uses.items[probe->given_keys[i]];
        const mgi_import_t *other = &build->reader->uses.items[build->given_keys[i]];
        mgi_cast_t casts[2];
        if (!mgi_casts_plan(one->type, other->type, casts))
            return mgi_fail(MGI_ERR_INVALID,
                            "probe key '%s' has format '%s', and build key '%s' has '%s'; cast one "
                            "to the other's",
                            one->name, mgi_type_values(one->type)->schema->format, other->name,
                            mgi_type_values(other->type)->schema->format);
        probe->casts[i] = casts[0];
        build->casts[i] = casts[1];
    }
    return MGI_OK;
}

static mgi_status_t set_up(mgi_join_t *join, mgi_join_kind_t kind, const mgi_input_t *build)
{
    mgi_result_t *result = &join->result;
    mgi_context_t *context = &result->context;
    result->build_reader = &join->build_reader;
    MGI_TRY(mgi_reader_open(&join->build_reader, context, build, "build side"));
    if ((unsigned)kind > MGI_JOIN_FULL || context->options.strategy > MGI_STRATEGY_BROADCAST)
        return mgi_fail(MGI_ERR_INVALID, "a join's kind is an mgi_join_kind_t, and its strategy is "
                                         "AUTO, SHUFFLE or BROADCAST");
    const bool is_left = kind == MGI_JOIN_LEFT || kind == MGI_JOIN_FULL;
    join->kind = kind;
    join->probe.reader = &result->reader;
    join->probe.keeps_unmatched = is_left || kind == MGI_JOIN_ANTI;
    join->build.reader = &join->build_reader;
    join->build.keeps_unmatched = kind >= MGI_JOIN_RIGHT;
    result->reader.is_low_latency = true;
    MGI_TRY(use_keys(&join->probe, &join->build));
    MGI_TRY(mgi_join_choose_outputs(join));
    MGI_TRY(mgi_result_merge_metadata(result, &join->build_reader));
    MGI_TRY(mgi_pool_new(&context->pool, join->ios, (size_t)context->count));
    MGI_TRY(mgi_pool_new(&context->pool, join->worker_stats, (size_t)context->count));
    return mgi_pool_new(&context->pool, join->joiners, (size_t)context->count);
}

mgi_status_t mgi_op_join(mgi_channel_t *channel, mgi_join_kind_t kind, const mgi_input_t *probe,
                         const mgi_input_t *build, const mgi_op_options_t *options,
                         mgi_result_t **out)
{
    mgi_result_t *result = NULL;
    mgi_status_t status = mgi_result_open(
        &operator_kind, channel, (const mgi_input_t *[]){probe, build}, 2, options, out, &result);
    mgi_join_t *join = (mgi_join_t *)result;
    if (status == MGI_OK)
        status = set_up(join, kind, build);
    const uint64_t digest = status == MGI_OK ? mgi_reader_digest(&join->build_reader) : 0;
    return mgi_result_start(result, status, mgi_hash_more(digest, kind), out);
}
