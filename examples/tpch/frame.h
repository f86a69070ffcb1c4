/*
 * Frames: tables that are spread over the group, and the few steps that the queries are made of.
 *
 * Every rank takes the same steps. After a failure, each step does nothing and returns NULL, so a
 * query needs no checks of its own. Frames live until query_end().
 */
#ifndef TPCH_FRAME_H
#define TPCH_FRAME_H

#include "compute.h"

#include <mgi/ops.h>

#define MAX_PARTS 64
#define MOST_FRAME_COLUMNS 20
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct frame {
    mgi_table_t parts[MAX_PARTS]; /* For each of this process's endpoints. */
    const char *filter;
    struct addition *additions;
    struct frame *older;
} frame_t;

typedef struct query {
    mgi_group_t *group;
    mgi_channel_t *channel;
    const computer_t *computer;
    int part_count;
    const int *devices;
    const frame_t *region, *nation, *supplier, *customer, *part, *orders, *lineitem;

    frame_t *newest;
    char error[2048]; /* Empty unless a step has failed. */
} query_t;

void query_end(query_t *query);

/* where() and with() copy none of the frame's columns. A new column has its expression's name. */
const frame_t *compute(query_t *query, const frame_t *from, expression_t expression,
                       __int128_t limit);
#define where(query, frame, filter) compute(query, frame, EXPRESSION(filter), 0)
#define with(query, frame, column) compute(query, frame, EXPRESSION(column), 0)

typedef struct side {
    const frame_t *frame;
    const char *const *keys, *const *columns;
} side_t;

const frame_t *join(query_t *query, mgi_join_kind_t kind, side_t probe, side_t build);

/* `sums` lists pairs: a column, and the name of its sum. */
const frame_t *sum_by(query_t *query, const frame_t *from, const char *const *keys,
                      const char *const *sums);

/* Keeps a small superset of the `count` rows with the highest revenue, including ties. */
const frame_t *best(query_t *query, const frame_t *frame, size_t count);

/* Brings columns to endpoint 0. The frame's first part is then in host memory. */
const frame_t *collect(query_t *query, const frame_t *from, const char *const *columns);

#endif
