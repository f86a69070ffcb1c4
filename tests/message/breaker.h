/* Breaks connections under a messenger, with whatever they have in flight. */
#ifndef MGI_TESTS_MESSAGE_BREAKER_H
#define MGI_TESTS_MESSAGE_BREAKER_H

#include "flow/courier/inside.h"
#include "message/messenger.h"

/* Gives whether there was one to break. */
static inline bool break_a_rail(mgi_messenger_t *messenger, uint64_t random)
{
    mgi_courier_t *courier = messenger->courier;
    if (!courier)
        return false;
    pthread_mutex_lock(&courier->lock);
    const partner_t *partner = courier->partners.items[random % courier->partners.count];
    road_t *road = &partner->roads[(random >> 32) % partner->road_count];
    const bool is_up = road->is_up;
    mgi_set_error("the test broke it");
    if (is_up)
        mgi_road_close(road);
    pthread_mutex_unlock(&courier->lock);
    mgi_bell_ring(messenger->bell);
    return is_up;
}

#endif
