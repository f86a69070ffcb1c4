/* The time-outs by which ranks judge each other. Each also sets how often a rank speaks. */
#ifndef MGI_GROUP_TIMEOUTS_H
#define MGI_GROUP_TIMEOUTS_H

#include "base/json.h"
#include "base/settings.h"

void mgi_timeouts_offer(json_t **peer_info, const mgi_settings_t *settings);

/* All take the longest, so that no rank is given up sooner than it expects. */
void mgi_timeouts_agree(const json_t *peer_infos, mgi_settings_t *settings);

#endif
