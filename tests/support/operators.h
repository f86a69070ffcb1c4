/* A table of the caller's own buffers, and each operator on it, for tests in C and CUDA. */
#ifndef MGI_TESTS_OPERATORS_H
#define MGI_TESTS_OPERATORS_H

#include "check.h"

#include <mgi/ops.h>

/* A key of 64 bits, and perhaps a string. */
typedef struct lent {
    struct ArrowSchema schemas[2], *schema_list[2];
    struct ArrowArray arrays[2], *array_list[2];
    const void *buffers[2][3];
} lent_t;

static inline void keep_schema(struct ArrowSchema *schema __attribute__((unused))) {}
static inline void keep_array(struct ArrowArray *array __attribute__((unused))) {}

static inline mgi_table_t lend(lent_t *lent, int64_t rows, const int64_t *keys,
                               const int32_t *offsets, const char *text)
{
    mgi_table_t table;
    memset(&table, 0, sizeof(table));
    memset(lent, 0, sizeof(*lent));
    lent->buffers[0][1] = keys;
    lent->buffers[1][1] = offsets;
    lent->buffers[1][2] = text;
    for (int i = 0; i < 2; i++) {
        lent->schemas[i].format = i ? "u" : "l";
        lent->schemas[i].name = i ? "text" : "key";
        lent->arrays[i].length = rows;
        lent->arrays[i].n_buffers = 2 + i;
        lent->arrays[i].buffers = lent->buffers[i];
        lent->schema_list[i] = &lent->schemas[i];
        lent->array_list[i] = &lent->arrays[i];
    }
    table.schema.format = "+s";
    table.schema.n_children = table.array.array.n_children = offsets ? 2 : 1;
    table.schema.children = lent->schema_list;
    table.schema.release = keep_schema;
    table.array.array.length = rows;
    table.array.array.children = lent->array_list;
    table.array.array.release = keep_array;
    table.array.device_type = ARROW_DEVICE_CPU;
    return table;
}

enum { SHUFFLE, GROUP_BY, JOIN, OPERATOR_COUNT };

/* The key is the first column of each one's output. The join is of the input with itself. */
static inline mgi_status_t start_operator(int which, mgi_channel_t *channel,
                                          const mgi_table_t *tables,
                                          const mgi_op_options_t *options, mgi_result_t **result)
{
    static const char *const keys[] = {"key", NULL};
    static const mgi_aggregate_t count = {MGI_FUNCTION_COUNT, NULL, "rows"};
    mgi_input_t input = MGI_INPUT_INIT;
    input.tables = tables;
    input.keys = keys;
    return which == SHUFFLE ? mgi_op_shuffle(channel, &input, NULL, options, result)
           : which == GROUP_BY
               ? mgi_op_group_by(channel, &input, &count, 1, options, result)
               : mgi_op_join(channel, MGI_JOIN_INNER, &input, &input, options, result);
}

/* Adds up the keys of a table on any device, and releases it. */
static inline int64_t take_keys(mgi_table_t *table)
{
    mgi_table_t copy;
    int64_t sum = 0;
    assert_ok(mgi_table_copy(table, MGI_CPU, &copy));
    for (int64_t row = 0; row < copy.array.array.length; row++)
        sum += ((const int64_t *)copy.array.array.children[0]->buffers[1])[row];
    mgi_table_release(&copy);
    mgi_table_release(table);
    return sum;
}

/* Runs an operator on up to 4 endpoints to its end. */
static inline mgi_status_t sum_keys(int which, mgi_channel_t *channel, const mgi_table_t *tables,
                                    int count, const mgi_op_options_t *options, int64_t *sum)
{
    mgi_result_t *result = NULL;
    mgi_table_t parts[4];
    mgi_status_t status = start_operator(which, channel, tables, options, &result);
    *sum = 0;
    while (status == MGI_OK && (status = mgi_result_next(result, parts)) == MGI_OK) {
        for (int i = 0; i < count; i++)
            *sum += take_keys(&parts[i]);
    }
    mgi_result_destroy(result);
    return status == MGI_END ? MGI_OK : status;
}

#endif
