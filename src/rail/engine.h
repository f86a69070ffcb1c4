/*
 * A group's network engine. It connects, acknowledges, resends, schedules and relays for rows,
 * messages and control frames alike.
 *
 * A *proxy* is one lock's worth of connections: a rail to each peer on each path that is in use.
 * A *service*, such as a channel or a messenger, attaches to a proxy, and has a *flow* to each
 * peer. Flows share the rails. Each packet of a flow is delivered once, however often it is sent.
 */
#ifndef MGI_RAIL_ENGINE_H
#define MGI_RAIL_ENGINE_H

#include "net/handshake.h"
#include "rail/path.h"

#include <stdatomic.h>

/* Proxies below this carry rows, and have a thread each. The other two are driven from outside. */
#define MGI_MAX_STREAMS 16
enum { MGI_MESSAGE_PROXY = MGI_MAX_STREAMS, MGI_CONTROL_PROXY, MGI_PROXY_COUNT };

typedef struct mgi_proxy mgi_proxy_t;

/* Its owner fills in the first part, which must outlive it. */
typedef struct mgi_engine {
    const mgi_peer_table_t *peer_table;
    const mgi_credentials_t *credentials;
    const mgi_gpu_ops_t *gpu;
    uint64_t heartbeat_ms, silence_ms;

    struct mgi_engine_peer {
        atomic_bool is_gone;                        /* Nothing connects to it any more. */
        _Atomic(const mgi_address_t *) answered_at; /* Over the network; or NULL. */
    } * peers;
    mgi_ucx_contexts_t ucx;
    pthread_mutex_t lock;
    _Atomic(mgi_proxy_t *) proxies[MGI_PROXY_COUNT];
} mgi_engine_t;

/* Close it even on failure, once no service is attached. */
mgi_status_t mgi_engine_open(mgi_engine_t *engine);
void mgi_engine_close(mgi_engine_t *engine);

/* It is made on first use, and lasts as long as the engine. */
mgi_status_t mgi_engine_proxy(mgi_engine_t *engine, uint32_t index, mgi_proxy_t **out);

/* Takes the session of another rank's call for a rail. It never waits. */
void mgi_engine_admit(mgi_engine_t *engine, mgi_session_t session, const mgi_hello_t *hello);

/* The UCX context for this rank's end of a path. If that has a GPU, it must be entered. */
mgi_status_t mgi_engine_ucx_context(mgi_engine_t *engine, const mgi_rail_path_t *path,
                                    mgi_ucx_context_t **out);

/* ---- Proxies ------------------------------------------------------------------------------- */

void mgi_proxy_lock(mgi_proxy_t *proxy);
bool mgi_proxy_try_lock(mgi_proxy_t *proxy);
void mgi_proxy_unlock(mgi_proxy_t *proxy);

/* These need no lock. The doorbell wakes whoever drives the proxy. */
int mgi_proxy_doorbell(const mgi_proxy_t *proxy);
int mgi_proxy_events(const mgi_proxy_t *proxy);

/* Whether it has something due before its driver would wake. */
bool mgi_proxy_needs_driver(const mgi_proxy_t *proxy);

/* The rest needs the lock. This one gives whether anything moved. */
bool mgi_proxy_progress(mgi_proxy_t *proxy);

/* Once nothing moves: gives how many nanoseconds its driver may sleep on those two descriptors. */
uint64_t mgi_proxy_arm(mgi_proxy_t *proxy);

/* The time of its latest progress, by a clock that stands still while the process is suspended. */
uint64_t mgi_proxy_now(const mgi_proxy_t *proxy);

/* It grows whenever a rail comes up or goes down. */
uint32_t mgi_proxy_changes(const mgi_proxy_t *proxy);

/* Whether it relays for other ranks. */
bool mgi_proxy_is_relaying(const mgi_proxy_t *proxy);

/* Finds a rail to that rank through others that is up, whoever has made it. */
bool mgi_proxy_find_relay(const mgi_proxy_t *proxy, int rank, mgi_rail_path_t *path);

#endif
