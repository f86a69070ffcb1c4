/* State shared by paths.c and balancing.c. */
#ifndef MGI_CHANNEL_PATHS_MULTIPATH_H
#define MGI_CHANNEL_PATHS_MULTIPATH_H

#include "channel/paths/paths.h"
#include "channel/paths/schedule.h"

_Static_assert(MGI_MAX_PLANNED_PATHS < MGI_PATH_TABLE_PATHS &&
                   MGI_PATH_TABLE_PATHS <= MGI_MAX_RAILS,
               "arrays by path have that many");

/* A pair with several paths. */
typedef struct multipath {
    struct multipath *next; /* The source's next multipath pair. */
    uint32_t count;
    mgi_path_stats_t *paths;
    uint64_t *traced_bytes; /* By path: its bytes at the last timeline sample. */

    /* For rails. */
    const mgi_net_peer_t *peer;
    _Atomic uint32_t *weights;

    /* For indirect paths. If the originals are in GPU memory, these point to host copies. */
    const mgi_ring_credit_t **path_counters;
    uint64_t *path_table;
    mgi_path_state_t *states;
    uint64_t decided_at_batches;
} multipath_t;

/* The multipath pairs of one of this rank's endpoints. */
typedef struct source_paths {
    const mgi_member_t *member;
    multipath_t *multipaths;
    multipath_t **by_destination;
    _Atomic uint32_t **weights;
    void *queue;            /* For copies to and from its GPU. */
    uint32_t read_transfer; /* The transfer whose final counters have been fetched. */
    uint64_t traced_at;
} source_paths_t;

typedef struct mgi_paths {
    mgi_pool_t pool;
    pthread_mutex_t lock;    /* Never taken while another lock is held. */
    source_paths_t *sources; /* By member. */
} mgi_paths_t;

#define EACH_SOURCE_PATHS(source_paths, channel)                                                   \
    for (source_paths_t * (source_paths) = (channel)->paths->sources;                              \
         (source_paths) && (source_paths) < (channel)->paths->sources + (channel)->member_count;   \
         (source_paths)++)

#define EACH_MULTIPATH(multipath, source_paths)                                                    \
    for (multipath_t * (multipath) = (source_paths)->multipaths; (multipath);                      \
         (multipath) = (multipath)->next)

source_paths_t *mgi_source_paths_of(const mgi_channel_t *channel, int source);

#endif
