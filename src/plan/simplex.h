/*
 * The simplex method for
 *
 *     minimise    congestion_cost * congestion + sum of cost * flow, over paths
 *     subject to  load of each link + its slack = its capacity * congestion
 *                 sum of each commodity's flows = its demand.
 *
 * One path of each commodity, its key, takes whatever the others leave, and a link with slack
 * constrains nothing. So the matrix that is inverted has a row only for each full link, however
 * many commodities there are. Its columns are the congestion, then each other path in use less its
 * key.
 */
#ifndef MGI_PLAN_SIMPLEX_H
#define MGI_PLAN_SIMPLEX_H

#include "plan/problem.h"

typedef struct mgi_column {
    mgi_route_t route;
    uint32_t commodity;
    uint32_t next; /* The next column of the same commodity. */
    bool is_basic;
    double cost, flow;
} mgi_column_t;

typedef struct mgi_simplex {
    mgi_pool_t *pool;
    uint32_t link_count, commodity_count;
    MGI_LIST(mgi_column_t) columns;
    mgi_indexes_t links; /* The links of all columns. */
    double congestion, congestion_cost;

    /* By commodity. */
    double *demands;
    uint32_t *keys;
    double *key_steps;

    /* By link. */
    double *capacities, *slacks, *prices, *slack_steps;
    uint32_t *rows; /* The link's matrix row; MGI_NONE unless the link is full. */

    /* By position in the matrix. */
    uint32_t size, stride;
    uint32_t *full_links;
    uint32_t *members; /* The basic columns other than keys, from position 1. */
    double *steps, *scratch;
    double *inverse; /* By member, then row. */
    double *matrix;

    uint32_t pivots_since_refresh;
    bool is_stuck; /* The method cannot continue. The flows are still usable. */
} mgi_simplex_t;

mgi_status_t mgi_simplex_init(mgi_simplex_t *lp, mgi_pool_t *pool, uint32_t link_count,
                              uint32_t commodity_count);

/* Call this once the capacities, the demands and a key for each commodity are set. */
mgi_status_t mgi_simplex_start(mgi_simplex_t *lp);

/* Recomputes everything from the basis, after numerical drift or a change in the data. */
void mgi_simplex_refresh(mgi_simplex_t *lp);

static inline const uint32_t *mgi_column_links(const mgi_simplex_t *lp, const mgi_column_t *column)
{
    return lp->links.items + column->route.first_link;
}

/* Returns a column's cost plus the price of every link that it crosses. */
double mgi_simplex_price(const mgi_simplex_t *lp, const mgi_column_t *column);

/* Moves flow to a column that is cheaper than its key. */
mgi_status_t mgi_simplex_enter(mgi_simplex_t *lp, uint32_t column);

/* Gives slack to a full link whose price is negative. */
mgi_status_t mgi_simplex_release(mgi_simplex_t *lp, uint32_t link);

#endif
