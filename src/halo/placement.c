/*
 * Assigns cells to endpoints. It minimises the sum, over all faces, of the face's sites times the
 * cost of its link. It tries each way of giving blocks of cells to runs of nearby endpoints, and
 * then swaps pairs while that lowers the sum. Costs are integers, so all ranks get the same result.
 */
#include "halo/lattice.h"

#include <mgi/hash.h>

#include <string.h>

#define FACES (2 * DIMENSIONS)
#define MAX_PASSES 8

/* Groups up to this size also start from random placements, since a cube mesh has no clusters. */
#define SMALL_GROUP 32
#define RANDOM_STARTS 64

typedef struct search {
    const lattice_shape_t *shape;
    int count;
    const uint8_t *distances;
    uint64_t prices[UINT8_MAX + 1], weights[DIMENSIONS];
    int (*beside)[FACES]; /* By cell; -1 for none, or itself. */
    int *order;           /* Of the endpoints, with near ones together. */
    int *trial, *best;
    uint64_t least;
} search_t;

static uint64_t cost_at(const search_t *self, const int *endpoint_at, int cell)
{
    const int own = endpoint_at[cell];
    uint64_t cost = 0;
    for (int face = 0; face < FACES; face++) {
        const int far = self->beside[cell][face] < 0 ? -1 : endpoint_at[self->beside[cell][face]];
        if (far >= 0)
            cost +=
                self->weights[face / 2] * (self->prices[self->distances[own * self->count + far]] +
                                           self->prices[self->distances[far * self->count + own]]);
    }
    return cost;
}

static void swap(int *endpoint_at, int a, int b)
{
    const int first = endpoint_at[a];
    endpoint_at[a] = endpoint_at[b];
    endpoint_at[b] = first;
}

static void descend(const search_t *self, int *endpoint_at)
{
    for (int pass = 0, swaps = 1; swaps && pass < MAX_PASSES; pass++) {
        swaps = 0;
        for (int a = 0; a < self->count; a++) {
            for (int b = 0; b < a; b++) {
                const uint64_t before =
                    cost_at(self, endpoint_at, a) + cost_at(self, endpoint_at, b);
                swap(endpoint_at, a, b);
                if (cost_at(self, endpoint_at, a) + cost_at(self, endpoint_at, b) < before)
                    swaps++;
                else
                    swap(endpoint_at, a, b);
            }
        }
    }
}

static void consider(search_t *self)
{
    uint64_t cost = 0;
    if (self->count <= SMALL_GROUP)
        descend(self, self->trial);
    for (int cell = 0; cell < self->count; cell++)
        cost += cost_at(self, self->trial, cell);
    if (cost < self->least) {
        self->least = cost;
        memcpy(self->best, self->trial, (size_t)self->count * sizeof(int));
    }
}

static void consider_blocks(search_t *self, const int *block)
{
    const int *grid = self->shape->grid;
    for (int cell = 0; cell < self->count; cell++) {
        int inner = 0, outer = 0, inner_count = 1, outer_count = 1, rest = cell;
        EACH_DIMENSION (i) {
            inner += rest % grid[i] % block[i] * inner_count;
            outer += rest % grid[i] / block[i] * outer_count;
            inner_count *= block[i];
            outer_count *= grid[i] / block[i];
            rest /= grid[i];
        }
        self->trial[cell] = self->order[outer * inner_count + inner];
    }
    consider(self);
}

/* Orders endpoints by nearest neighbour, so each host's are adjacent whatever their numbers.
 */
static void put_in_order(const search_t *self)
{
    int *order = self->order;
    for (int i = 0; i < self->count; i++)
        order[i] = i;
    for (int i = 1; i < self->count; i++) {
        const uint8_t *from = self->distances + order[i - 1] * self->count;
        for (int other = i + 1; other < self->count; other++) {
            if (from[order[other]] < from[order[i]] ||
                (from[order[other]] == from[order[i]] && order[other] < order[i]))
                swap(order, i, other);
        }
    }
}

static void weigh(search_t *self)
{
    static const uint64_t steps[DISTANCE_STEPS_EACH_DOUBLING] = {16, 17, 19, 21, 23, 25, 27, 29};
    static const int codes[] = {1, 3, 9, 27};
    const lattice_shape_t *shape = self->shape;
    double faces[DIMENSIONS], largest = 0;
    for (int i = 0; i <= UINT8_MAX; i++)
        self->prices[i] = steps[i % DISTANCE_STEPS_EACH_DOUBLING]
                          << i / DISTANCE_STEPS_EACH_DOUBLING;
    EACH_DIMENSION (i) {
        faces[i] = (double)shape->depths[i] * shape->grid[i] / (double)shape->extents[i];
        largest = shape->grid[i] > 1 && faces[i] > largest ? faces[i] : largest;
    }
    EACH_DIMENSION (i) {
        self->weights[i] =
            shape->grid[i] > 1 && faces[i] > 0 ? 1 + (uint64_t)(1023 * faces[i] / largest) : 0;
        for (int cell = 0; cell < self->count; cell++) {
            for (int side = 0; side < 2; side++)
                self->beside[cell][2 * i + side] =
                    self->weights[i]
                        ? mgi_cell_beside(shape, cell, OWN_CODE + (side ? codes[i] : -codes[i]))
                        : -1;
        }
    }
}

static void search(search_t *self)
{
    const int *grid = self->shape->grid;
    weigh(self);
    put_in_order(self);
    for (int cell = 0; cell < self->count; cell++)
        self->trial[cell] = cell;
    consider(self);
    for (int choice = 0; choice < self->count; choice++) {
        int block[DIMENSIONS], rest = choice;
        bool divides = true;
        EACH_DIMENSION (i) {
            block[i] = 1 + rest % grid[i];
            divides &= grid[i] % block[i] == 0;
            rest /= grid[i];
        }
        if (divides)
            consider_blocks(self, block);
    }
    for (uint64_t start = 0; self->count <= SMALL_GROUP && start < RANDOM_STARTS; start++) {
        for (int cell = 1; cell < self->count; cell++)
            swap(self->trial, cell,
                 (int)(mgi_hash_more(start, (uint64_t)cell) % (uint64_t)(cell + 1)));
        consider(self);
    }
    descend(self, self->best);
}

mgi_status_t mgi_place_endpoints(const lattice_shape_t *shape, int count, const uint8_t *distances,
                                 int *endpoint_at)
{
    mgi_pool_t pool = {0};
    search_t self = {shape, count, distances, .least = UINT64_MAX};
    self.best = endpoint_at;
    const bool has_room = mgi_pool_new(&pool, self.beside, (size_t)count) == MGI_OK &&
                          mgi_pool_new(&pool, self.order, (size_t)count) == MGI_OK &&
                          mgi_pool_new(&pool, self.trial, (size_t)count) == MGI_OK;
    if (has_room)
        search(&self);
    mgi_pool_release(&pool);
    return has_room ? MGI_OK : MGI_ERR_NO_MEMORY;
}
