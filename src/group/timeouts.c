#include "group/timeouts.h"

#include "base/log.h"
#include "base/numbers.h"

static const struct timeout {
    mgi_setting_id_t id;
    const char *member;
} timeouts[] = {{MGI_SETTING_HEARTBEAT_MS, "heartbeat_ms"}, {MGI_SETTING_SILENCE_MS, "silence_ms"}};

#define TIMEOUT_COUNT (sizeof(timeouts) / sizeof(timeouts[0]))

void mgi_timeouts_publish(json_t **peer_info, const mgi_settings_t *settings)
{
    for (const struct timeout *at = timeouts; at < timeouts + TIMEOUT_COUNT; at++)
        mgi_json_set(peer_info, at->member,
                     json_integer((json_int_t)mgi_min(settings->values[at->id], INT64_MAX)));
}

void mgi_timeouts_agree(const json_t *peer_infos, mgi_settings_t *settings)
{
    for (const struct timeout *at = timeouts; at < timeouts + TIMEOUT_COUNT; at++) {
        const json_t *peer_info;
        size_t rank, slowest = SIZE_MAX;
        json_array_foreach (peer_infos, rank, peer_info) {
            const json_int_t offered = json_integer_value(json_object_get(peer_info, at->member));
            const uint64_t ms = offered == INT64_MAX ? MGI_FOREVER : (uint64_t)offered;
            if (offered > 0 && ms > settings->values[at->id]) {
                settings->values[at->id] = ms;
                slowest = rank;
            }
        }
        if (slowest != SIZE_MAX)
            mgi_warn("rank %zu has a longer %s, which this rank takes too; give all the same",
                     slowest, mgi_setting_table[at->id].name);
    }
}
