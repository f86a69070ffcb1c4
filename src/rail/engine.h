/*
 * A group's network engine. It connects, acknowledges, resends, schedules and relays for rows,
 * messages and control frames alike.
 *
 * A *proxy* is a set of connections under one lock: a rail to each peer on each path in use. A
 * *service*, such as a channel or a messenger, attaches to a proxy, and has a *flow* to each peer.
 * Flows share the rails. Each packet of a flow is delivered once, however often it is sent.
 */
#ifndef MGI_RAIL_ENGINE_H
#define MGI_RAIL_ENGINE_H

#include "net/handshake.h"
#include "rail/path.h"

#include <stdatomic.h>

/*
 * Proxies with a lower index carry rows, and have a thread each. The owners of the message and
 * control proxies drive those.
 */
#define MGI_MAX_STREAMS 16
enum { MGI_MESSAGE_PROXY = MGI_MAX_STREAMS, MGI_CONTROL_PROXY, MGI_PROXY_COUNT };

typedef struct mgi_proxy mgi_proxy_t;

/* The owner fills in the fields up to `silence_ms`. What they point to must outlive the engine. */
typedef struct mgi_engine {
    const mgi_peer_table_t *peer_table;
    const mgi_credentials_t *credentials;
    const mgi_gpu_ops_t *gpu;
    uint64_t heartbeat_ms, silence_ms;

    struct mgi_engine_peer {
        atomic_bool is_gone;                        /* No more connections are made to it. */
        _Atomic(const mgi_address_t *) answered_at; /* Its last working network address; or NULL. */
    } * peers;
    mgi_ucx_contexts_t ucx;
    pthread_mutex_t lock;
    _Atomic(mgi_proxy_t *) proxies[MGI_PROXY_COUNT];
} mgi_engine_t;

/* Close the engine even on failure, once no service is attached. */
mgi_status_t mgi_engine_open(mgi_engine_t *engine);
void mgi_engine_close(mgi_engine_t *engine);

/* Creates the proxy on first use. It lasts as long as the engine. */
mgi_status_t mgi_engine_proxy(mgi_engine_t *engine, uint32_t index, mgi_proxy_t **out);

/* Takes the session of an incoming connect request for a rail. Never blocks. */
void mgi_engine_admit(mgi_engine_t *engine, mgi_session_t session, const mgi_hello_t *hello);

/*
 * The UCX context for this rank's end of a path. If that end has a GPU, the caller must have
 * entered it.
 */
mgi_status_t mgi_engine_ucx_context(mgi_engine_t *engine, const mgi_rail_path_t *path,
                                    mgi_ucx_context_t **out);

/* ---- Proxies ------------------------------------------------------------------------------- */

void mgi_proxy_lock(mgi_proxy_t *proxy);
bool mgi_proxy_try_lock(mgi_proxy_t *proxy);
void mgi_proxy_unlock(mgi_proxy_t *proxy);

/*
 * These three need no lock. The doorbell wakes the proxy's driver: the thread that progresses it.
 */
int mgi_proxy_doorbell(const mgi_proxy_t *proxy);
int mgi_proxy_events(const mgi_proxy_t *proxy);

/* Whether work is due before the driver would wake. */
bool mgi_proxy_needs_driver(const mgi_proxy_t *proxy);

/* The remaining functions need the lock. This one returns whether anything moved. */
bool mgi_proxy_progress(mgi_proxy_t *proxy);

/* Call when idle. Returns how many nanoseconds the driver may sleep on the doorbell and events. */
uint64_t mgi_proxy_arm(mgi_proxy_t *proxy);

/* The time of the latest progress, by a clock that stops while the process is suspended. */
uint64_t mgi_proxy_now(const mgi_proxy_t *proxy);

/* A counter that grows whenever a rail comes up or goes down. */
uint32_t mgi_proxy_changes(const mgi_proxy_t *proxy);

/* Whether the proxy relays for other ranks. */
bool mgi_proxy_is_relaying(const mgi_proxy_t *proxy);

/* Finds a working relayed rail to `rank`, whichever end has opened it. */
bool mgi_proxy_find_relay(const mgi_proxy_t *proxy, int rank, mgi_rail_path_t *path);

#endif
