/* The ranks of a group, and how to reach each. Read-only once the group is created. */
#ifndef MGI_RAIL_PEER_TABLE_H
#define MGI_RAIL_PEER_TABLE_H

#include "base/cores.h"
#include "base/json.h"
#include "net/address.h"

#define MGI_MAX_RANK_NICS 33

/* One NIC of a rank. */
typedef struct mgi_nic_info {
    const char *nic;       /* Its name in the host's graph; or NULL. */
    const char *network;   /* Or NULL. */
    const char *interface; /* Or NULL. */
    double gb_per_s;
    bool rdma;
    bool has_gpudirect;    /* To the GPU of one of the rank's endpoints. */
    bool is_near;          /* No other NIC of its kind is nearer to one of the rank's endpoints. */
    bool is_late;          /* It had no link when the rank joined. */
    mgi_address_t address; /* Where the rank listens on it, if it does. */
} mgi_nic_info_t;

typedef struct mgi_rank {
    const char *host;
    const char *process; /* Equal for ranks that are threads of one process. */
    int first_endpoint, endpoint_count;
    mgi_cores_t cores;
    bool follows_file;       /* Its endpoints stand for the GPUs of a topology file. */
    uint32_t transports;     /* A mask of those that it can use. */
    const char *lacks;       /* Why it cannot use others that it was allowed; or NULL. */
    const char *domain_name; /* Of the NVLink domain of its GPUs; or NULL. */
    int domain;              /* The lowest rank in that domain; or -1. */
    mgi_address_t local;     /* For ranks of its host. */
    MGI_LIST(mgi_nic_info_t) nics;
} mgi_rank_t;

/* An endpoint's GPU. Ranks whose kernels run on it at the same time divide it, by endpoints. */
typedef struct mgi_gpu_share {
    const char *uuid; /* NULL for a CPU endpoint. */
    bool has_mps;
    uint32_t gpu_sms, process_sms, rank_sms;
} mgi_gpu_share_t;

/* Zero is empty. */
typedef struct mgi_peer_table {
    mgi_pool_t pool;
    int rank, rank_count;
    mgi_rank_t *ranks;
    int size;

    /* By endpoint. */
    int *rank_of;
    int *devices;
    mgi_gpu_share_t *shares;
} mgi_peer_table_t;

/* Fills in the table from the peer infos in the controller's rank list. */
mgi_status_t mgi_peer_table_read(mgi_peer_table_t *peer_table, const json_t *peer_infos, int rank);

bool mgi_ranks_share_a_host(const mgi_peer_table_t *peer_table, int a, int b);

/* Whether they are on different hosts of one NVLink domain. */
bool mgi_ranks_share_only_a_domain(const mgi_peer_table_t *peer_table, int a, int b);

/* The GPU of all of this rank's endpoints; or MGI_CPU, if they have none or differ. */
int mgi_peer_table_only_gpu(const mgi_peer_table_t *peer_table);

bool mgi_rank_has_rdma(const mgi_rank_t *rank);

/* Whether they have RDMA NICs on one network, or on IP subnets that a router may join. */
bool mgi_ranks_share_rdma(const mgi_rank_t *one, const mgi_rank_t *other);

/* This rank's share of its host's cores. */
uint32_t mgi_peer_table_cores(const mgi_peer_table_t *peer_table);

/* Returns NULL if the rank has no such NIC, or `nic` is NULL. */
const mgi_nic_info_t *mgi_rank_nic(const mgi_rank_t *rank, const char *nic);

/* Whether this rank could reach `rank` at `address`. */
bool mgi_rank_may_answer_at(const mgi_peer_table_t *peer_table, int rank,
                            const mgi_address_t *address);

/* Puts "rank N (host H)" and `verb` before the last error. */
void mgi_blame_rank(const mgi_peer_table_t *peer_table, int rank, const char *verb);

#endif
