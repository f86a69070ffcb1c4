/**
 * MGI's host API: groups of endpoints, channels between them, and transfers of rows.
 *
 * An endpoint is a GPU, a share of one GPU, or a CPU thread. Kernels use <mgi/device.cuh>; CPU
 * endpoints use <mgi/cpu.h>. docs/guide.md is the guide.
 *
 * These rules hold in every MGI header, unless a call says otherwise.
 *
 * Names. A function is named mgi_OBJECT_VERB, and takes its object first.
 *
 * Errors. A call that can fail returns a status, and leaves the cause and remedy in
 * mgi_last_error(). Output parameters are written only on success.
 *
 * Statuses. Any call may return MGI_ERR_INVALID, MGI_ERR_UNSUPPORTED, MGI_ERR_NO_MEMORY,
 * MGI_ERR_SYSTEM or MGI_ERR_DEVICE. A collective call may also return MGI_ERR_PEER or
 * MGI_ERR_TIMEOUT. A call's @retval lines list the statuses that are specific to it.
 *
 * Ownership. The caller owns a handle that is returned through `out`. Free it with its _destroy or
 * _close function, before freeing the object that it was created from. These functions accept NULL.
 *
 * Lifetimes. Arguments are read only during the call. A returned pointer is valid as long as the
 * object that returned it.
 *
 * Threads. The comment on each handle's type says which calls may run concurrently. No call may
 * overlap the destruction of an object that it uses.
 *
 * Forks. In a forked child, a group and everything created from it are unusable: calls that free do
 * nothing, and calls that would communicate or wait return MGI_ERR_INVALID. The child may create
 * its own groups, with GPUs only if the parent had not initialised CUDA. Topologies and plans stay
 * usable.
 *
 * Structs. A struct that starts with `struct_size` may gain fields, so initialise it with its _INIT
 * macro. Other structs never change. In options, zero selects a field's default, and a NULL pointer
 * to the options selects all defaults.
 */
#ifndef MGI_MGI_H
#define MGI_MGI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MGI_API __attribute__((visibility("default")))

#define MGI_VERSION "1.1.0"

/** Returns the version of the loaded library, as a static string. */
MGI_API const char *mgi_version(void);

/* ---- Status -------------------------------------------------------------------------------- */

#define MGI_STATUS_LIST(X)                                                                         \
    X(MGI_OK, 0, "success")                                                                        \
    X(MGI_AGAIN, 1, "not yet; call again")                                                         \
    X(MGI_END, 2, "end of stream")                                                                 \
    X(MGI_FAILED, -1, "the transfer has failed; waiting on it gives the cause")                    \
    X(MGI_ERR_INVALID, -2, "invalid argument or setting")                                          \
    X(MGI_ERR_NO_MEMORY, -3, "not enough memory")                                                  \
    X(MGI_ERR_UNSUPPORTED, -4, "not supported")                                                    \
    X(MGI_ERR_NO_DEVICE, -5, "no usable GPU")                                                      \
    X(MGI_ERR_NO_ROUTE, -6, "no route between two endpoints")                                      \
    X(MGI_ERR_BUSY, -7, "in use")                                                                  \
    X(MGI_ERR_REFUSED, -8, "the launch could hang, and was refused")                               \
    X(MGI_ERR_CANCELLED, -9, "cancelled")                                                          \
    X(MGI_ERR_TIMEOUT, -10, "the deadline passed")                                                 \
    X(MGI_ERR_STALLED, -11, "the endpoints wait for each other")                                   \
    X(MGI_ERR_ENDPOINT, -12, "an endpoint raised an error")                                        \
    X(MGI_ERR_CORRUPT, -13, "a link delivered damaged data")                                       \
    X(MGI_ERR_DEVICE, -14, "CUDA reported an error")                                               \
    X(MGI_ERR_SYSTEM, -15, "the operating system reported an error")                               \
    X(MGI_ERR_PEER, -16, "another process was lost, or cannot be reached")                         \
    X(MGI_ERR_DENIED, -17, "access was denied")                                                    \
    X(MGI_ERR_TOO_SMALL, -18, "the buffer is too small")                                           \
    X(MGI_ERR_OVERFLOW, -19, "a result does not fit its type")

/** Failures are negative. MGI_AGAIN and MGI_END are not failures. */
typedef enum mgi_status {
#define MGI_STATUS_ENUMERATOR(name, value, text) name = (value),
    MGI_STATUS_LIST(MGI_STATUS_ENUMERATOR)
#undef MGI_STATUS_ENUMERATOR
} mgi_status_t;

/** Returns a short, static description of `status`. */
MGI_API const char *mgi_status_text(mgi_status_t status);

/** Returns the cause and remedy of this thread's latest failure. Valid until its next MGI call. */
MGI_API const char *mgi_last_error(void);

/** As a time-out: no limit. */
#define MGI_FOREVER UINT64_MAX

/* ---- Log ----------------------------------------------------------------------------------- */

/** Each level includes those before it. */
typedef enum mgi_log_level {
    MGI_LOG_DEFAULT, /**< $MGI_LOG. If unset: warnings with a callback, otherwise off. */
    MGI_LOG_OFF,
    MGI_LOG_WARN, /**< Fall-backs to slower paths, dead rails and misspelt settings. */
    MGI_LOG_INFO, /**< The job joined, the paths chosen, and ranks that leave or are lost. */
    MGI_LOG_DEBUG /**< Every pair's paths, each transfer, and connections that close. */
} mgi_log_level_t;

/** Receives one log line, without its newline. Any thread may call it, one at a time. */
typedef void (*mgi_log_callback_t)(void *context, mgi_log_level_t level, const char *message);

/**
 * Sets this process's log level and callback. After it returns, the previous callback is not called
 * again. Thread-safe.
 *
 * @param callback  Must return promptly, and must not call MGI. NULL writes to standard error.
 */
MGI_API mgi_status_t mgi_log_set(mgi_log_level_t level, mgi_log_callback_t callback, void *context);

/* ---- Groups -------------------------------------------------------------------------------- */

/**
 * The endpoints of one job, numbered from 0, in one process or many. Thread-safe.
 *
 * Each process has a rank, and owns a contiguous range of endpoints; rank 0 has the first range.
 * Every rank must make each collective call. All ranks make the collective calls on one channel in
 * the same order, and likewise the collective calls that involve no channel. Otherwise calls may
 * overlap and start in any order.
 */
typedef struct mgi_group mgi_group_t;

/** In place of a GPU's ordinal: the endpoint is a CPU thread. */
#define MGI_CPU (-1)

#define MGI_MAX_ENDPOINTS 1024
#define MGI_MAX_ENDPOINTS_PER_GPU 64

typedef enum mgi_device_kind {
    MGI_DEVICE_AUTO, /**< GPUs if one is usable, else CPU threads. */
    MGI_DEVICE_CPU,
    MGI_DEVICE_CUDA
} mgi_device_kind_t;

typedef struct mgi_group_options {
    size_t struct_size;    /**< Set by MGI_GROUP_OPTIONS_INIT. */
    size_t endpoint_count; /**< In this process. Default: 1 in a job, else one per GPU or core. */
    uint64_t device_kind;  /**< An mgi_device_kind_t. A host's GPUs are assigned round-robin. */
    const int *devices;    /**< Each endpoint's CUDA ordinal or MGI_CPU; overrides device_kind. */

    /* Left at zero, these come from $MGI_RANK and $MGI_SIZE, or from the launcher. */
    uint64_t rank;
    uint64_t rank_count; /**< 1 makes a group of this process alone, under any launcher. */
    const char *id; /**< From mgi_group_id_create(). Default: $MGI_JOB, or the launcher's job. */
    uint64_t timeout_ms; /**< For all ranks to arrive. Default: $MGI_JOIN_MS. */

    /**
     * Lets a signal interrupt a wait. During a long wait in mgi_group_create() or in a collective
     * call on the group, the waiting thread calls this about every 20 ms. A nonzero result fails
     * that call with MGI_ERR_CANCELLED on every rank, and the group stays usable. It must not call
     * MGI.
     */
    int (*is_cancelled)(void *context);
    void *cancel_context;
} mgi_group_options_t;

#define MGI_GROUP_OPTIONS_INIT                                                                     \
    {                                                                                              \
        sizeof(mgi_group_options_t), 0, 0, NULL, 0, 0, NULL, 0, NULL, NULL                         \
    }

#define MGI_GROUP_ID_BYTES 320

/**
 * Creates the id of a new group, as a string to pass to its ranks. The id contains an access token,
 * so keep it private.
 *
 * This process runs the group's controller, and should be one of its ranks.
 *
 * @param address  Where to listen for ranks on other hosts, as ADDRESS or ADDRESS:PORT. NULL means
 *                 the service at $MGI_CONTROLLER if that is set, and otherwise loopback.
 */
MGI_API mgi_status_t mgi_group_id_create(const char *address, char id[MGI_GROUP_ID_BYTES]);

/**
 * Creates a group, and reads the MGI_* settings that its channels will use. Collective; ranks may
 * arrive in any order.
 *
 * @retval MGI_ERR_NO_DEVICE  A GPU was requested, and none is usable.
 * @retval MGI_ERR_INVALID    The environment describes a job that cannot be joined, or nothing
 *                            names the job: no id, $MGI_JOB, $MGI_ROOT or launcher.
 * @retval MGI_ERR_DENIED     The token is wrong or too short; or there is no token, and the
 *                            controller belongs to another user.
 */
MGI_API mgi_status_t mgi_group_create(const mgi_group_options_t *options, mgi_group_t **out);

/**
 * Creates a new group from the surviving ranks: those that are not lost and have not left. They
 * keep their order and their endpoints, and all of them must call it. The old group stays valid
 * until you destroy it.
 *
 * @param options  May be NULL. Set only the new group's `is_cancelled` and `cancel_context`, and
 *                 `timeout_ms`, which limits the wait for the others to call, and then the wait for
 *                 them to join.
 * @retval MGI_ERR_PEER  Another rank considers this one lost, so it cannot join the new group. Or a
 *                       rank was lost during the call, and the survivors may call again.
 */
MGI_API mgi_status_t mgi_group_shrink(mgi_group_t *group, const mgi_group_options_t *options,
                                      mgi_group_t **out);

/**
 * Leaves the group, and frees it.
 *
 * @retval MGI_ERR_BUSY    It still has channels, messengers or lattices, and stays valid.
 * @retval MGI_ERR_SYSTEM  It is freed, but $MGI_TIMELINE could not be written in full.
 */
MGI_API mgi_status_t mgi_group_destroy(mgi_group_t *group);

/** Returns the number of endpoints, or 0 for NULL. */
MGI_API int mgi_group_size(const mgi_group_t *group);

/** Returns the CUDA ordinal of `endpoint` within the process that owns it, or MGI_CPU. */
MGI_API mgi_status_t mgi_group_device(const mgi_group_t *group, int endpoint, int *device);

/** Returns this process's rank, or 0 for NULL. */
MGI_API int mgi_group_rank(const mgi_group_t *group);

/** Returns the number of ranks, or 0 for NULL. */
MGI_API int mgi_group_rank_count(const mgi_group_t *group);

typedef struct mgi_rank_info {
    size_t struct_size; /**< Set by MGI_RANK_INFO_INIT. */
    const char *host;   /**< Valid as long as the group. */
    int first_endpoint;
    int endpoint_count;
    int64_t is_lost; /**< The rank has died, stopped responding or left. */
} mgi_rank_info_t;

#define MGI_RANK_INFO_INIT                                                                         \
    {                                                                                              \
        sizeof(mgi_rank_info_t), NULL, 0, 0, 0                                                     \
    }

/** Describes any rank: its host, its endpoints, and whether it is lost. */
MGI_API mgi_status_t mgi_group_rank_info(const mgi_group_t *group, int rank, mgi_rank_info_t *info);

#define MGI_MAX_GATHER_BYTES 1048576

/**
 * Gathers `bytes` of host memory from each rank onto every rank, in rank order. With 0 bytes it is
 * a barrier. Collective.
 *
 * @param timeout_ms  0 means $MGI_TIMEOUT_MS.
 * @retval MGI_ERR_PEER  mgi_last_error() names a rank that was lost.
 */
MGI_API mgi_status_t mgi_group_all_gather(mgi_group_t *group, const void *own, size_t bytes,
                                          void *all, uint64_t timeout_ms);

/**
 * Tells the other ranks that this one cannot make its next collective call on the group. That call
 * fails on them with MGI_ERR_CANCELLED and `reason`, and the group stays usable. It does not wait.
 * For a call on a channel, use mgi_channel_abandon_call().
 */
MGI_API mgi_status_t mgi_group_abandon_call(mgi_group_t *group, const char *reason);

/* ---- Channels ------------------------------------------------------------------------------ */

/** Buffers and routes from sources to destinations. Costly to make, so reuse it. Thread-safe. */
typedef struct mgi_channel mgi_channel_t;

typedef enum mgi_memory_kind {
    MGI_MEMORY_HOST,   /**< As from aligned_alloc(). */
    MGI_MEMORY_PINNED, /**< As from cudaHostAlloc(), portable and mapped. */
    MGI_MEMORY_GPU     /**< As from cudaMalloc() on `device`, whose context is current. */
} mgi_memory_kind_t;

/** The alignment that the caller's allocator must provide. */
#define MGI_ALIGNMENT 256

/** The kinds of path. A pair of endpoints may use several at once. */
typedef enum mgi_path_kind {
    MGI_PATH_DIRECT = 1, /**< The source writes the destination's memory. */
    MGI_PATH_RELAY = 2,  /**< Through other endpoints, or over the network through other hosts. */
    MGI_PATH_BOUNCE = 4, /**< Through pinned host memory. */
    MGI_PATH_RAIL = 8    /**< From NIC to NIC. A mask without it limits two ranks to one rail. */
} mgi_path_kind_t;

typedef enum mgi_scheduler {
    MGI_SCHEDULER_DEFAULT,     /**< $MGI_SCHEDULER. */
    MGI_SCHEDULER_ADAPTIVE,    /**< Starts from the plan, and adapts to delivered rates. */
    MGI_SCHEDULER_WEIGHTED,    /**< Round-robin, by the plan's weights. */
    MGI_SCHEDULER_LEAST_LOADED /**< Keeps the same amount in flight on each path. */
} mgi_scheduler_t;

/** Whether a GPU's rows cross mapped links by its copy engine, or by its kernel's stores. */
typedef enum mgi_copy_engine {
    MGI_COPY_ENGINE_DEFAULT, /**< $MGI_COPY_ENGINE. */
    MGI_COPY_ENGINE_OFF,
    MGI_COPY_ENGINE_ON
} mgi_copy_engine_t;

/** One path of a pair of endpoints, in one transfer. Its strings live as long as the channel. */
typedef struct mgi_path_stats {
    size_t struct_size; /**< Set by MGI_PATH_STATS_INIT. */
    int source, destination;
    uint64_t kind; /**< An mgi_path_kind_t. */
    const char *name;
    const char *transport;
    double planned_share;
    double weight;  /**< The share that the scheduler gives it now. */
    double share;   /**< Of the pair's bytes. */
    uint64_t bytes; /**< Payload. On a rail among several, records are padded to 16 bytes. */
    uint64_t batches;
    uint64_t batches_in_flight;
    uint64_t stalled_ns;   /**< Sampled time that it was full; the mean over blocks or threads. */
    uint64_t resent_bytes; /**< Retransmitted on other rails after this one failed. */
    int is_down;
    int is_emulated;
    const char *why_staged; /**< Why a GPU's rows reach the NIC through host memory; else NULL. */
} mgi_path_stats_t;

#define MGI_PATH_STATS_INIT                                                                        \
    {                                                                                              \
        sizeof(mgi_path_stats_t), 0, 0, 0, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, NULL          \
    }

struct mgi_plan;

typedef struct mgi_channel_options {
    size_t struct_size; /**< Set by MGI_CHANNEL_OPTIONS_INIT. */
    const int *sources; /**< Default: every endpoint. */
    size_t source_count;
    const int *destinations; /**< Default: every endpoint. */
    size_t destination_count;
    uint64_t budget_bytes; /**< Memory limit per endpoint. Default: $MGI_BUDGET_BYTES. */
    uint64_t lanes;        /**< Rings per pair, and so most blocks per endpoint. $MGI_LANES. */
    uint64_t slot_bytes;   /**< Largest batch. Default: $MGI_SLOT_BYTES. */
    uint64_t slot_count;   /**< Batches in flight on a ring. Default: $MGI_SLOT_COUNT. */

    /**
     * The caller's allocator: set both functions or neither. They are called only while the channel
     * is created and destroyed. `allocate` returns memory that no queued GPU work still uses, or
     * NULL on failure. The group's other GPUs must be able to map its GPU memory. MGI does not use
     * it for host memory that other processes map, or for GPU memory that other hosts map.
     */
    void *(*allocate)(void *context, mgi_memory_kind_t kind, int device, size_t bytes);
    void (*release)(void *context, mgi_memory_kind_t kind, int device, void *memory, size_t bytes);
    void *allocator_context;

    /** From <mgi/plan.h>, for all of the group's endpoints. Default: $MGI_PLAN_FILE, or MGI's. */
    const struct mgi_plan *plan;
    uint64_t paths;     /**< A mask of the mgi_path_kind_t that may be used. Default: $MGI_PATHS. */
    uint64_t scheduler; /**< An mgi_scheduler_t. */

    /**
     * If set, the batches that one block or CPU thread sends to one destination use a single path,
     * and arrive in order. Default: $MGI_ORDERED.
     */
    uint64_t ordered;

    /**
     * The caller's scheduler, which overrides `scheduler`. It is called for each of this process's
     * pairs that has several paths: when the channel is created, and then on an MGI thread about
     * every millisecond during a transfer. `weights` holds the current weights; overwrite them in
     * any unit. The change is ignored if a weight is negative or not finite, or if all are 0. It
     * must not call MGI.
     */
    void (*weigh)(void *context, const mgi_path_stats_t *const *paths, size_t count,
                  double *weights);
    void *weigh_context;

    /**
     * An mgi_copy_engine_t. With the copy engine, kernels fill rings in their own GPU, and an MGI
     * thread queues a copy of each full batch. A cudaFree on another thread blocks the MGI thread,
     * and fails the transfer with MGI_ERR_STALLED.
     */
    uint64_t copy_engine;
} mgi_channel_options_t;

#define MGI_CHANNEL_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(mgi_channel_options_t), NULL, 0, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0, 0, \
            0, NULL, NULL, 0                                                                       \
    }

typedef struct mgi_channel_size {
    size_t struct_size;           /**< Set by MGI_CHANNEL_SIZE_INIT. */
    uint64_t endpoint_bytes;      /**< Of the endpoint that needs most. */
    uint64_t total_bytes;         /**< Of all endpoints together. */
    uint64_t lowest_budget_bytes; /**< The smallest budget_bytes that the other options allow. */
    uint64_t lanes;
    uint64_t slot_bytes;
    uint64_t slot_count;
} mgi_channel_size_t;

#define MGI_CHANNEL_SIZE_INIT                                                                      \
    {                                                                                              \
        sizeof(mgi_channel_size_t), 0, 0, 0, 0, 0, 0                                               \
    }

/**
 * Reports the most memory that mgi_channel_create() would allocate in this process, without
 * allocating it. With several ranks the plan is not known yet, and its relays and bounces may need
 * more, up to the budget.
 */
MGI_API mgi_status_t mgi_channel_measure(const mgi_group_t *group,
                                         const mgi_channel_options_t *options,
                                         mgi_channel_size_t *size);

/**
 * Creates a channel that connects every source to every destination. Sizes left at zero shrink to
 * fit the budget. Collective: all ranks pass the same options, except for their allocators and
 * schedulers.
 *
 * @retval MGI_ERR_INVALID   For example, the budget is too small; mgi_last_error() gives the
 *                           minimum.
 * @retval MGI_ERR_NO_ROUTE  $MGI_TRANSPORTS leaves two endpoints unconnected.
 */
MGI_API mgi_status_t mgi_channel_create(mgi_group_t *group, const mgi_channel_options_t *options,
                                        mgi_channel_t **out);

/**
 * Frees a channel. It waits up to $MGI_STOP_MS for the ranks that map this rank's GPU memory to
 * destroy the channel too, or to wait for this rank in any collective call. A rank that only relays
 * waits in the same way, up to $MGI_TIMEOUT_MS, for the ranks that it relays for.
 *
 * @retval MGI_ERR_BUSY  The channel still has a transfer, and stays valid.
 */
MGI_API mgi_status_t mgi_channel_destroy(mgi_channel_t *channel);

/**
 * Like mgi_group_all_gather(), but ordered on `channel`, so it may overlap calls on other channels.
 */
MGI_API mgi_status_t mgi_channel_all_gather(mgi_channel_t *channel, const void *own, size_t bytes,
                                            void *all, uint64_t timeout_ms);

/** Like mgi_group_abandon_call(), for the next collective call or operator on `channel`. */
MGI_API mgi_status_t mgi_channel_abandon_call(mgi_channel_t *channel, const char *reason);

/** Returns the static name of the transport that carries rows from `source` to `destination`. */
MGI_API mgi_status_t mgi_channel_transport(const mgi_channel_t *channel, int source,
                                           int destination, const char **name);

/* ---- Transfers ----------------------------------------------------------------------------- */

/**
 * One exchange of rows over a channel. Rows arrive exactly once, by default in no order.
 * Thread-safe, except that no other call on a transfer may overlap mgi_transfer_destroy().
 */
typedef struct mgi_transfer mgi_transfer_t;

#define MGI_MIN_ROW_BYTES 4
#define MGI_MAX_ROW_BYTES 4096
#define MGI_MAX_RECORD_BYTES 1048576

/** As a row size: records, each of 0 to MGI_MAX_RECORD_BYTES bytes. */
#define MGI_RECORDS SIZE_MAX

/** As a row's destination: every destination of the channel. In statistics: the sum over all. */
#define MGI_EVERY 0x7fff0000

/** As a row's destination: drop the row. */
#define MGI_NOWHERE 0x7fffffff

typedef struct mgi_transfer_options {
    size_t struct_size;  /**< Set by MGI_TRANSFER_OPTIONS_INIT. */
    uint64_t timeout_ms; /**< Deadline, from now; or MGI_FOREVER. Default: $MGI_TIMEOUT_MS. */
    uint64_t stall_ms;   /**< How long all may wait for each other. Default: $MGI_STALL_MS. */
} mgi_transfer_options_t;

#define MGI_TRANSFER_OPTIONS_INIT                                                                  \
    {                                                                                              \
        sizeof(mgi_transfer_options_t), 0, 0                                                       \
    }

/**
 * Starts a transfer, which every source and destination must then join. It allocates no buffers.
 * Every rank with an endpoint in the channel creates the same transfers, and launches its own
 * endpoints.
 *
 * @param row_bytes  MGI_MIN_ROW_BYTES to MGI_MAX_ROW_BYTES, or MGI_RECORDS.
 * @retval MGI_ERR_BUSY  The channel's previous transfer has not been destroyed.
 */
MGI_API mgi_status_t mgi_transfer_create(mgi_channel_t *channel, size_t row_bytes,
                                         const mgi_transfer_options_t *options,
                                         mgi_transfer_t **out);

/**
 * Waits until every endpoint has finished, and returns the transfer's result. Only this call
 * reports success: a CUDA stream also drains after a transfer that failed.
 *
 * @param timeout_ms  Limits only this call: 0 polls; MGI_FOREVER waits up to the deadline.
 * @retval MGI_AGAIN  `timeout_ms` has passed, and the transfer is still running.
 */
MGI_API mgi_status_t mgi_transfer_wait(mgi_transfer_t *transfer, uint64_t timeout_ms);

/** Stops every endpoint. It returns at once, and does nothing if the transfer has a result. */
MGI_API mgi_status_t mgi_transfer_cancel(mgi_transfer_t *transfer);

/**
 * Cancels the transfer if it is still running, and frees it, so the channel can carry the next.
 *
 * @retval MGI_ERR_BUSY  An endpoint has not stopped within $MGI_STOP_MS. The transfer stays valid.
 */
MGI_API mgi_status_t mgi_transfer_destroy(mgi_transfer_t *transfer);

typedef struct mgi_stats {
    size_t struct_size; /**< Set by MGI_STATS_INIT. */
    uint64_t rows;
    uint64_t bytes; /**< Payload alone. */
    uint64_t batches;
    uint64_t blocks; /**< Blocks that the sources ran; a CPU endpoint counts as one. */
} mgi_stats_t;

#define MGI_STATS_INIT                                                                             \
    {                                                                                              \
        sizeof(mgi_stats_t), 0, 0, 0, 0                                                            \
    }

/**
 * Counts what `source` sent to `destination`. Either may be MGI_EVERY. Only this process's sources
 * are counted.
 *
 * @retval MGI_ERR_BUSY  mgi_transfer_wait() has not yet returned a result.
 */
MGI_API mgi_status_t mgi_transfer_stats(mgi_transfer_t *transfer, int source, int destination,
                                        mgi_stats_t *stats);

/**
 * Describes path number `index`, from 0, between one of this process's sources and a destination.
 *
 * @retval MGI_END       There are no more paths.
 * @retval MGI_ERR_BUSY  mgi_transfer_wait() has not yet returned a result.
 */
MGI_API mgi_status_t mgi_transfer_path(mgi_transfer_t *transfer, int source, int destination,
                                       size_t index, mgi_path_stats_t *stats);

/* ---- Launching GPU endpoints --------------------------------------------------------------- */

/**
 * One kernel, on some endpoints. mgi::launch() in <mgi/device.cuh> fills in the kernel and its
 * arguments.
 */
typedef struct mgi_launch {
    size_t struct_size; /**< Set by MGI_LAUNCH_INIT. */
    void *kernel;       /**< A cudaKernel_t or CUkernel whose first parameter is an mgi::Grid. */
    void *const *arguments; /**< The address of each argument after the Grid. */
    size_t argument_count;
    const int *endpoints; /**< Default: this process's GPU endpoints in the channel. */
    size_t endpoint_count;
    void *stream;                  /**< A cudaStream_t. Default: each GPU's default stream. */
    void *const *endpoint_streams; /**< By endpoint number; overrides `stream`. */
    uint64_t block_threads;        /**< A multiple of 32. Default: 256. */
    uint64_t shared_bytes;         /**< The kernel's own dynamic shared memory. */
    uint64_t sms;                 /**< SMs' worth of blocks for each endpoint. Default: all free. */
    const uint32_t *endpoint_sms; /**< By endpoint number; an entry above 0 overrides `sms`. */
} mgi_launch_t;

#define MGI_LAUNCH_INIT                                                                            \
    {                                                                                              \
        sizeof(mgi_launch_t), NULL, NULL, 0, NULL, 0, NULL, NULL, 0, 0, 0, NULL                    \
    }

/**
 * Loads, sizes and queues kernels. Endpoints that share a GPU and an entry of `launches` run as one
 * grid. All of the channel's endpoints on one GPU must be launched in one call.
 *
 * @retval MGI_ERR_REFUSED  The grids cannot be resident together, or an endpoint would queue behind
 *                          one that waits for it. Nothing ran, and the transfer can be launched
 *                          again.
 */
MGI_API mgi_status_t mgi_transfer_launch_gpu(mgi_transfer_t *transfer, const mgi_launch_t *launches,
                                             size_t count);

/**
 * Loads a cudaKernel_t on the group's GPUs. mgi_transfer_launch_gpu() also loads kernels, but
 * loading can wait for running kernels. So call this beforehand for a kernel that will start while
 * another transfer runs.
 */
MGI_API mgi_status_t mgi_group_load_kernel(mgi_group_t *group, void *kernel);

#ifdef __cplusplus
}
#endif

#endif
