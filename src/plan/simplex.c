#include "plan/simplex.h"

#include <math.h>
#include <string.h>

#define SMALLEST_PIVOT 1e-9
#define NEGLIGIBLE 1e-14

/* What enters or leaves the basis: a column, or else the slack of a link. */
typedef struct variable {
    uint32_t column, link;
} variable_t;

static double *inverse_row(const mgi_simplex_t *lp, uint32_t position)
{
    return lp->inverse + (size_t)position * lp->stride;
}

static mgi_column_t *member(const mgi_simplex_t *lp, uint32_t position)
{
    return &lp->columns.items[lp->members[position]];
}

static mgi_column_t *key_of(const mgi_simplex_t *lp, const mgi_column_t *column)
{
    return &lp->columns.items[lp->keys[column->commodity]];
}

static void add_multiple(double *restrict to, const double *restrict from, double factor,
                         uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

static void scale(double *values, double factor, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        values[i] *= factor;
}

static void add_load(const mgi_simplex_t *lp, const mgi_column_t *column, double flow,
                     double *by_link)
{
    const uint32_t *links = mgi_column_links(lp, column);
    for (uint32_t i = mgi_route_length(&column->route); i--;)
        by_link[links[i]] += flow;
}

/* Adds a column minus its key to `by_row`, for the full links only. */
static void add_shift(const mgi_simplex_t *lp, const mgi_column_t *column, double *by_row)
{
    for (int sign = 1; sign >= -1; sign -= 2, column = key_of(lp, column)) {
        const uint32_t *links = mgi_column_links(lp, column);
        for (uint32_t i = mgi_route_length(&column->route); i--;) {
            if (lp->rows[links[i]] != MGI_NONE)
                by_row[lp->rows[links[i]]] += sign;
        }
    }
}

double mgi_simplex_price(const mgi_simplex_t *lp, const mgi_column_t *column)
{
    const uint32_t *links = mgi_column_links(lp, column);
    double price = column->cost;
    for (uint32_t i = mgi_route_length(&column->route); i--;)
        price += lp->prices[links[i]];
    return price;
}

mgi_status_t mgi_simplex_init(mgi_simplex_t *lp, mgi_pool_t *pool, uint32_t link_count,
                              uint32_t commodity_count)
{
    *lp = (mgi_simplex_t){pool, link_count, commodity_count, .size = 0};
    MGI_TRY(mgi_pool_new(pool, lp->demands, commodity_count));
    MGI_TRY(mgi_pool_new(pool, lp->keys, commodity_count));
    MGI_TRY(mgi_pool_new(pool, lp->key_steps, commodity_count));
    MGI_TRY(mgi_pool_new(pool, lp->capacities, link_count));
    MGI_TRY(mgi_pool_new(pool, lp->slacks, link_count));
    MGI_TRY(mgi_pool_new(pool, lp->prices, link_count));
    MGI_TRY(mgi_pool_new(pool, lp->slack_steps, link_count));
    MGI_TRY(mgi_pool_new(pool, lp->rows, link_count));
    MGI_TRY(mgi_pool_new(pool, lp->full_links, link_count + 1));
    MGI_TRY(mgi_pool_new(pool, lp->members, link_count + 1));
    MGI_TRY(mgi_pool_new(pool, lp->steps, link_count + 1));
    MGI_TRY(mgi_pool_new(pool, lp->scratch, link_count + 1));
    memset(lp->rows, 0xff, link_count * sizeof(*lp->rows));
    return MGI_OK;
}

static mgi_status_t make_room(mgi_simplex_t *lp)
{
    if (lp->size < lp->stride)
        return MGI_OK;
    /* Not a power of 2, which would thrash the cache. */
    const uint32_t stride = 2 * lp->stride + 40;
    double *inverse;
    MGI_TRY(mgi_pool_new(lp->pool, inverse, (size_t)stride * stride));
    MGI_TRY(mgi_pool_new(lp->pool, lp->matrix, (size_t)stride * stride));
    for (uint32_t position = 0; position < lp->size; position++)
        memcpy(inverse + (size_t)position * stride, inverse_row(lp, position),
               lp->size * sizeof(double));
    lp->inverse = inverse;
    lp->stride = stride;
    return MGI_OK;
}

mgi_status_t mgi_simplex_start(mgi_simplex_t *lp)
{
    MGI_TRY(make_room(lp));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++) {
        mgi_column_t *key = &lp->columns.items[lp->keys[commodity]];
        key->is_basic = true;
        add_load(lp, key, lp->demands[commodity], lp->slacks);
    }
    for (uint32_t link = 0; link < lp->link_count; link++) {
        if (lp->slacks[link] > lp->congestion * lp->capacities[link]) {
            lp->congestion = lp->slacks[link] / lp->capacities[link];
            lp->full_links[0] = link;
        }
    }
    lp->rows[lp->full_links[0]] = 0;
    lp->size = 1;
    mgi_simplex_refresh(lp);
    return MGI_OK;
}

/* ---- Refactorisation ------------------------------------------------------------------------ */

/* Divides row `position` of the inverse by its step, and clears the other rows' steps with it. */
static void eliminate(mgi_simplex_t *lp, uint32_t position)
{
    double *pivot_row = inverse_row(lp, position);
    scale(pivot_row, 1 / lp->steps[position], lp->size);
    for (uint32_t other = 0; other < lp->size; other++) {
        if (other != position && fabs(lp->steps[other]) > NEGLIGIBLE)
            add_multiple(inverse_row(lp, other), pivot_row, -lp->steps[other], lp->size);
    }
}

/* Sets the steps to the inverse times the scratch vector, which is mostly zeros. */
static void multiply(mgi_simplex_t *lp)
{
    memset(lp->steps, 0, lp->size * sizeof(double));
    for (uint32_t row = 0; row < lp->size; row++) {
        const double factor = lp->scratch[row];
        for (uint32_t position = 0; factor != 0 && position < lp->size; position++)
            lp->steps[position] += factor * inverse_row(lp, position)[row];
    }
}

static void swap_rows(mgi_simplex_t *lp, uint32_t a, uint32_t b)
{
    const size_t bytes = lp->size * sizeof(double);
    const double step = lp->steps[a];
    lp->steps[a] = lp->steps[b];
    lp->steps[b] = step;
    memcpy(lp->scratch, inverse_row(lp, a), bytes);
    memmove(inverse_row(lp, a), inverse_row(lp, b), bytes);
    memcpy(inverse_row(lp, b), lp->scratch, bytes);
}

/* Gauss-Jordan with partial pivoting. The congestion, the one dense column, goes last. */
static bool invert(mgi_simplex_t *lp)
{
    for (uint32_t position = 0; position < lp->size; position++) {
        memset(inverse_row(lp, position), 0, lp->size * sizeof(double));
        inverse_row(lp, position)[position] = 1;
    }
    for (uint32_t position = lp->size; position--;) {
        for (uint32_t row = 0; row < lp->size; row++)
            lp->scratch[row] = position ? 0 : -lp->capacities[lp->full_links[row]];
        if (position)
            add_shift(lp, member(lp, position), lp->scratch);
        multiply(lp);
        uint32_t best = position;
        for (uint32_t other = 0; other < position; other++)
            best = fabs(lp->steps[other]) > fabs(lp->steps[best]) ? other : best;
        if (fabs(lp->steps[best]) < NEGLIGIBLE)
            return false;
        swap_rows(lp, position, best);
        eliminate(lp, position);
    }
    return true;
}

static void find_flows(mgi_simplex_t *lp)
{
    memset(lp->slacks, 0, lp->link_count * sizeof(double));
    for (uint32_t commodity = 0; commodity < lp->commodity_count; commodity++) {
        mgi_column_t *key = &lp->columns.items[lp->keys[commodity]];
        key->flow = lp->demands[commodity];
        add_load(lp, key, -key->flow, lp->slacks);
    }
    for (uint32_t row = 0; row < lp->size; row++)
        lp->scratch[row] = lp->slacks[lp->full_links[row]];
    multiply(lp);
    lp->congestion = lp->steps[0];
    for (uint32_t position = 1; position < lp->size; position++) {
        mgi_column_t *column = member(lp, position), *key = key_of(lp, column);
        column->flow = lp->steps[position];
        key->flow -= column->flow;
        add_load(lp, column, -column->flow, lp->slacks);
        add_load(lp, key, column->flow, lp->slacks);
    }
    add_multiple(lp->slacks, lp->capacities, lp->congestion, lp->link_count);
}

static void find_prices(mgi_simplex_t *lp)
{
    memset(lp->scratch, 0, lp->size * sizeof(double));
    for (uint32_t position = 0; position < lp->size; position++) {
        const mgi_column_t *column = position ? member(lp, position) : NULL;
        const double cost = column ? column->cost - key_of(lp, column)->cost : lp->congestion_cost;
        add_multiple(lp->scratch, inverse_row(lp, position), -cost, lp->size);
    }
    for (uint32_t row = 0; row < lp->size; row++)
        lp->prices[lp->full_links[row]] = lp->scratch[row];
}

void mgi_simplex_refresh(mgi_simplex_t *lp)
{
    double *old = lp->inverse;
    lp->inverse = lp->matrix;
    lp->pivots_since_refresh = 0;
    if (!invert(lp)) {
        lp->inverse = old;
        lp->is_stuck = true;
        return;
    }
    lp->matrix = old;
    find_flows(lp);
    find_prices(lp);
}

/* ---- One pivot ----------------------------------------------------------------------------- */

/* For each unit that enters, the congestion and each member fall by their steps. */
static void find_steps(mgi_simplex_t *lp, variable_t entering)
{
    memset(lp->scratch, 0, lp->size * sizeof(double));
    if (entering.column == MGI_NONE)
        lp->scratch[lp->rows[entering.link]] = 1;
    else
        add_shift(lp, &lp->columns.items[entering.column], lp->scratch);
    multiply(lp);
}

static void shift_from_key(mgi_simplex_t *lp, const mgi_column_t *column, double flow)
{
    lp->key_steps[column->commodity] += flow;
    add_load(lp, column, flow, lp->slack_steps);
    add_load(lp, key_of(lp, column), -flow, lp->slack_steps);
}

/* Finds the steps of the keys and the slacks, which are not in the matrix. */
static void find_other_steps(mgi_simplex_t *lp, variable_t entering)
{
    for (uint32_t link = 0; link < lp->link_count; link++)
        lp->slack_steps[link] = lp->steps[0] * lp->capacities[link];
    if (entering.column != MGI_NONE)
        shift_from_key(lp, &lp->columns.items[entering.column], 1);
    for (uint32_t position = 1; position < lp->size; position++) {
        if (fabs(lp->steps[position]) > NEGLIGIBLE)
            shift_from_key(lp, member(lp, position), -lp->steps[position]);
    }
}

typedef struct blocker {
    variable_t variable;
    double distance, step;
} blocker_t;

static void consider(blocker_t *first, variable_t variable, double value, double step)
{
    if (step <= SMALLEST_PIVOT)
        return;
    const double distance = value > 0 ? value / step : 0;
    if (distance < first->distance || (distance == first->distance && step > first->step))
        *first = (blocker_t){variable, distance, step};
}

static void consider_key(const mgi_simplex_t *lp, blocker_t *first, const mgi_column_t *column)
{
    consider(first, (variable_t){lp->keys[column->commodity], MGI_NONE}, key_of(lp, column)->flow,
             lp->key_steps[column->commodity]);
}

static blocker_t find_blocker(const mgi_simplex_t *lp, variable_t entering)
{
    blocker_t first = {{MGI_NONE, MGI_NONE}, INFINITY, 0};
    if (entering.column != MGI_NONE)
        consider_key(lp, &first, &lp->columns.items[entering.column]);
    for (uint32_t position = 1; position < lp->size; position++) {
        const mgi_column_t *column = member(lp, position);
        consider(&first, (variable_t){lp->members[position], MGI_NONE}, column->flow,
                 lp->steps[position]);
        consider_key(lp, &first, column);
    }
    for (uint32_t link = 0; link < lp->link_count; link++) {
        if (lp->rows[link] == MGI_NONE)
            consider(&first, (variable_t){MGI_NONE, link}, lp->slacks[link], lp->slack_steps[link]);
    }
    return first;
}

static void move_flow(mgi_simplex_t *lp, mgi_column_t *column, double amount)
{
    column->flow += amount;
    key_of(lp, column)->flow -= amount;
    lp->key_steps[column->commodity] = 0;
}

static void advance(mgi_simplex_t *lp, variable_t entering, double distance)
{
    lp->congestion -= distance * lp->steps[0];
    add_multiple(lp->slacks, lp->slack_steps, -distance, lp->link_count);
    for (uint32_t position = 1; position < lp->size; position++)
        move_flow(lp, member(lp, position), -distance * lp->steps[position]);
    if (entering.column != MGI_NONE)
        move_flow(lp, &lp->columns.items[entering.column], distance);
}

static int crossings(const mgi_simplex_t *lp, const mgi_column_t *column, uint32_t link)
{
    const uint32_t *links = mgi_column_links(lp, column);
    int count = 0;
    for (uint32_t i = mgi_route_length(&column->route); i--;)
        count += links[i] == link;
    return count;
}

/* Extends the matrix with a link's row and its slack, and returns the slack's position. */
static uint32_t add_row(mgi_simplex_t *lp, uint32_t link)
{
    const uint32_t last = lp->size++;
    double *row = memset(inverse_row(lp, last), 0, last * sizeof(double));
    for (uint32_t position = 0; position < last; position++) {
        const mgi_column_t *column = position ? member(lp, position) : NULL;
        const double entry =
            column ? crossings(lp, column, link) - crossings(lp, key_of(lp, column), link)
                   : -lp->capacities[link];
        if (entry != 0)
            add_multiple(row, inverse_row(lp, position), -entry, last);
        inverse_row(lp, position)[last] = 0;
    }
    row[last] = 1;
    lp->steps[last] = lp->slack_steps[link];
    lp->full_links[last] = link;
    lp->rows[link] = last;
    return last;
}

/* Undoes add_row() for a link whose slack is at `position`. */
static void drop_row(mgi_simplex_t *lp, uint32_t link, uint32_t position)
{
    const uint32_t row = lp->rows[link], last = lp->size - 1;
    memmove(inverse_row(lp, position), inverse_row(lp, last), lp->size * sizeof(double));
    lp->members[position] = lp->members[last];
    for (uint32_t other = 0; other < last; other++)
        inverse_row(lp, other)[row] = inverse_row(lp, other)[last];
    lp->full_links[row] = lp->full_links[last];
    lp->rows[lp->full_links[row]] = row;
    lp->rows[link] = MGI_NONE;
    lp->prices[link] = 0;
    lp->size = last;
}

/*
 * Returns the matrix position of a basic column. A key is first swapped with another member of its
 * commodity; if there is none, returns 0.
 */
static uint32_t bring_into_matrix(mgi_simplex_t *lp, uint32_t column, variable_t entering)
{
    const uint32_t commodity = lp->columns.items[column].commodity;
    const bool is_key = lp->keys[commodity] == column;
    uint32_t found = 0;
    for (uint32_t position = 1; position < lp->size; position++) {
        if (is_key ? member(lp, position)->commodity != commodity : lp->members[position] != column)
            continue;
        if (found)
            add_multiple(inverse_row(lp, found), inverse_row(lp, position), 1, lp->size);
        else
            found = position;
    }
    if (is_key && found) {
        scale(inverse_row(lp, found), -1, lp->size);
        lp->keys[commodity] = lp->members[found];
        lp->members[found] = column;
        find_steps(lp, entering);
    }
    return found;
}

static mgi_status_t pivot(mgi_simplex_t *lp, variable_t entering, double reduced_cost)
{
    MGI_TRY(make_room(lp));
    find_steps(lp, entering);
    find_other_steps(lp, entering);
    const blocker_t blocker = find_blocker(lp, entering);
    const variable_t leaving = blocker.variable;
    lp->is_stuck |= isinf(blocker.distance);
    if (lp->is_stuck)
        return MGI_OK;
    advance(lp, entering, blocker.distance);

    const uint32_t position = leaving.column == MGI_NONE
                                  ? add_row(lp, leaving.link)
                                  : bring_into_matrix(lp, leaving.column, entering);
    if (leaving.column != MGI_NONE) {
        lp->columns.items[leaving.column].is_basic = false;
        lp->columns.items[leaving.column].flow = 0;
    }
    if (entering.column != MGI_NONE)
        lp->columns.items[entering.column].is_basic = true;
    if (position == 0) {
        lp->keys[lp->columns.items[leaving.column].commodity] = entering.column;
        return MGI_OK;
    }

    eliminate(lp, position);
    lp->members[position] = entering.column;
    for (uint32_t row = 0; row < lp->size; row++)
        lp->prices[lp->full_links[row]] -= reduced_cost * inverse_row(lp, position)[row];
    if (entering.column == MGI_NONE)
        drop_row(lp, entering.link, position);
    if (++lp->pivots_since_refresh > 100 + 2 * lp->size)
        mgi_simplex_refresh(lp);
    return MGI_OK;
}

mgi_status_t mgi_simplex_enter(mgi_simplex_t *lp, uint32_t column)
{
    const mgi_column_t *entering = &lp->columns.items[column];
    return pivot(lp, (variable_t){column, MGI_NONE},
                 mgi_simplex_price(lp, entering) - mgi_simplex_price(lp, key_of(lp, entering)));
}

mgi_status_t mgi_simplex_release(mgi_simplex_t *lp, uint32_t link)
{
    return pivot(lp, (variable_t){MGI_NONE, link}, lp->prices[link]);
}
