/*
 * A rail's congestion window. It grows or shrinks until a packet takes about as long on this rail
 * as on any other. So every rail stays busy and all finish together, whatever their rates.
 */
#ifndef MGI_RAIL_WINDOW_H
#define MGI_RAIL_WINDOW_H

#include "base/numbers.h"
#include "base/thread.h"

#include <stdbool.h>

/* Covers the time for which a thread may be descheduled. */
#define MGI_TARGET_LATENCY_NS (8 * MGI_NS_PER_MS)
#define MGI_FIRST_WINDOW_BYTES 131072U
#define MGI_MIN_WINDOW_BYTES 32768U

typedef struct mgi_window {
    uint64_t bytes, in_flight_bytes, min_latency_ns;
} mgi_window_t;

#define MGI_FIRST_WINDOW ((mgi_window_t){MGI_FIRST_WINDOW_BYTES, 0, UINT32_MAX})

static inline bool mgi_window_has_room(const mgi_window_t *window)
{
    return window->in_flight_bytes < window->bytes;
}

/* Returns whether the window is now over half full. */
static inline bool mgi_window_add(mgi_window_t *window, uint64_t bytes)
{
    return 2 * (window->in_flight_bytes += bytes) > window->bytes;
}

/* Adjusts the window on an acknowledgement. */
static inline void mgi_window_fit(mgi_window_t *window, uint64_t bytes, bool had_little_room,
                                  uint64_t latency_ns)
{
    window->min_latency_ns = mgi_min(window->min_latency_ns, latency_ns);
    if (latency_ns < MGI_TARGET_LATENCY_NS + window->min_latency_ns)
        window->bytes += had_little_room ? bytes / 2 : 0;
    else if (window->bytes > MGI_MIN_WINDOW_BYTES + bytes / 4)
        window->bytes -= bytes / 4;
}

#endif
