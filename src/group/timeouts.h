/* The time-outs for detecting lost ranks and dead rails. Each also sets how often a rank pings. */
#ifndef MGI_GROUP_TIMEOUTS_H
#define MGI_GROUP_TIMEOUTS_H

#include "base/json.h"
#include "base/settings.h"

void mgi_timeouts_publish(json_t **peer_info, const mgi_settings_t *settings);

/* Every rank takes the longest values, so that none is declared lost sooner than it expects. */
void mgi_timeouts_agree(const json_t *peer_infos, mgi_settings_t *settings);

#endif
