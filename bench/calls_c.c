/*
 * Times small operators from C, for calls.py. Usage: calls_c DEVICE ENDPOINTS ROWS CALLS.
 *
 * It prints the median microseconds of a shuffle, a group-by and a join. Row i has the key i.
 */
#include "base/thread.h"

#include <mgi/ops.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ENDPOINTS 64

enum { SHUFFLE, GROUP_BY, JOIN, OPERATORS };

static void check(mgi_status_t status)
{
    if (status < 0) {
        fprintf(stderr, "calls_c: %s\n", mgi_last_error());
        exit(1);
    }
}

static void keep_schema(struct ArrowSchema *schema)
{
    schema->release = NULL;
}

static void keep_array(struct ArrowArray *array)
{
    array->release = NULL;
}

static void make_table(int64_t first, int64_t rows, int device, mgi_table_t *out)
{
    int64_t *values = calloc((size_t)rows + 1, sizeof(*values));
    for (int64_t i = 0; values && i < rows; i++)
        values[i] = first + i;
    struct ArrowSchema key = {"l", "k", .release = keep_schema},
                       value = {"l", "v", .release = keep_schema};
    struct ArrowArray column = {rows, .n_buffers = 2, .buffers = (const void *[]){NULL, values},
                                .release = keep_array};
    const mgi_table_t table = {
        {"+s", .n_children = 2, .children = (struct ArrowSchema *[]){&key, &value},
         .release = keep_schema},
        {{rows, .n_children = 2, .children = (struct ArrowArray *[]){&column, &column},
          .release = keep_array},
         .device_type = ARROW_DEVICE_CPU}};
    check(mgi_table_copy(&table, device, out));
    free(values);
}

/* Gives the number of rows that came out. */
static int64_t call(mgi_channel_t *channel, int which, const mgi_table_t *tables, int endpoints)
{
    const mgi_input_t input = {sizeof(input), tables, .keys = (const char *[]){"k", NULL}};
    const mgi_aggregate_t total = {MGI_FUNCTION_SUM_INT64, "v", "total"};
    mgi_result_t *result = NULL;
    mgi_table_t out[MAX_ENDPOINTS];
    int64_t rows = 0;
    mgi_status_t status = which == SHUFFLE ? mgi_op_shuffle(channel, &input, NULL, NULL, &result)
                          : which == GROUP_BY
                              ? mgi_op_group_by(channel, &input, &total, 1, NULL, &result)
                              : mgi_op_join(channel, MGI_JOIN_INNER, &input, &input, NULL, &result);
    while (status == MGI_OK && (status = mgi_result_next(result, out)) == MGI_OK) {
        for (int i = 0; i < endpoints; i++) {
            rows += out[i].array.array.length;
            mgi_table_release(&out[i]);
        }
    }
    check(status);
    mgi_result_destroy(result);
    return rows;
}

static int compare(const void *one, const void *other)
{
    const uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

int main(int count, char **words)
{
    long numbers[4] = {0};
    for (int i = 0; count == 5 && i < 4; i++)
        numbers[i] = strtol(words[i + 1], NULL, 10);
    const int device = (int)numbers[0], endpoints = (int)numbers[1];
    const int64_t rows = numbers[2], calls = numbers[3];
    if (endpoints < 1 || endpoints > MAX_ENDPOINTS || rows < 1 || calls < 1) {
        fputs("usage: calls_c DEVICE ENDPOINTS ROWS CALLS\n", stderr);
        return 2;
    }
    int devices[MAX_ENDPOINTS];
    mgi_table_t tables[MAX_ENDPOINTS];
    for (int i = 0; i < endpoints; i++) {
        devices[i] = device;
        make_table(rows * i / endpoints, rows * (i + 1) / endpoints - rows * i / endpoints, device,
                   &tables[i]);
    }
    const mgi_group_options_t options = {sizeof(options), (size_t)endpoints, .devices = devices,
                                         .rank_count = 1};
    mgi_group_t *group = NULL;
    mgi_channel_t *channel = NULL;
    check(mgi_group_create(&options, &group));
    check(mgi_channel_create(group, NULL, &channel));
    uint64_t *times = calloc((size_t)calls, sizeof(*times));
    bool is_right = times;
    for (int which = 0; is_right && which < OPERATORS; which++) {
        for (int64_t i = 0; i < calls; i++) {
            const uint64_t began = mgi_now();
            is_right &= call(channel, which, tables, endpoints) == rows;
            times[i] = mgi_now() - began;
        }
        qsort(times, (size_t)calls, sizeof(*times), compare);
        const uint64_t median = times[calls / 2];
        printf("%.1f\n", (double)median / 1000);
    }
    free(times);
    for (int i = 0; i < endpoints; i++)
        mgi_table_release(&tables[i]);
    check(mgi_channel_destroy(channel));
    check(mgi_group_destroy(group));
    return !is_right;
}
