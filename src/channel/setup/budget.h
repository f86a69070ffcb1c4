/* Sizes a channel's rings. */
#ifndef MGI_CHANNEL_SETUP_BUDGET_H
#define MGI_CHANNEL_SETUP_BUDGET_H

#include "channel/config.h"

/*
 * Chooses lanes, slots and streams so that each of this rank's endpoints stays within the budget.
 */
mgi_status_t mgi_config_fit(mgi_channel_config_t *config);

/* Recomputes `size` and the derived fields. Call it after changing the shape. */
void mgi_config_measure(mgi_channel_config_t *config);

#endif
