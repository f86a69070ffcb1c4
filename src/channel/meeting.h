/* Making a channel together with other ranks. */
#ifndef MGI_CHANNEL_MEETING_H
#define MGI_CHANNEL_MEETING_H

#include "channel/channel.h"

/*
 * Collective: every rank gets the same verdict. `drawn` is how drawing the blueprint went here.
 * MGI_AGAIN means that something failed and is now ruled out, so start over.
 */
mgi_status_t mgi_meet(mgi_channel_t *channel, mgi_roster_t *roster, mgi_routes_t *routes,
                      mgi_caution_t *caution, mgi_status_t drawn);

/*
 * Maps the memory of a rank on this host, which does the same. Transports that turn out not to work
 * are added to `refused`, with the last error set.
 */
mgi_status_t mgi_swap_homes(mgi_channel_t *channel, int rank, int socket, mgi_patience_t patience,
                            uint32_t *refused);

#endif
