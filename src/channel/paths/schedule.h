/* How a pair's batches are shared among its paths. */
#ifndef MGI_CHANNEL_PATHS_SCHEDULE_H
#define MGI_CHANNEL_PATHS_SCHEDULE_H

#include <mgi/detail/layout.h>

#include <stdbool.h>

/* The weights that streams read add up to this. */
#define MGI_WHOLE_WEIGHT 1000000U

/* The scheduler's state for one path, initially zero. */
typedef struct mgi_path_state {
    double load; /* Batches in flight, summed over the polls since the last update. */
    double trend;
} mgi_path_state_t;

/* Moves weight from a pair's more loaded paths to the others. A weight of 0 stays 0. */
void mgi_reweigh(mgi_scheduler_t scheduler, mgi_path_stats_t *paths, mgi_path_state_t *states,
                 size_t count);

/* Normalises and sets the weights. Returns false if one is negative or not finite, or all are 0. */
bool mgi_weights_set(mgi_path_stats_t *paths, const double *weights, size_t count);

/* Fills a path table by weighted round-robin, spacing each path's entries evenly. */
void mgi_path_table_fill(const mgi_path_stats_t *paths, size_t count,
                         uint64_t path_table[MGI_PATH_TABLE_WORDS]);

#endif
