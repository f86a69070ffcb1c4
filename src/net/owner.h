/* Finds the user at the other end of a connection within this host. */
#ifndef MGI_NET_OWNER_H
#define MGI_NET_OWNER_H

#include "base/status.h"

#include <sys/types.h>

/*
 * Takes a local socket, or an accepted TCP connection over loopback. Returns MGI_ERR_PEER if the
 * other end has closed.
 */
mgi_status_t mgi_socket_peer_user(int socket, uid_t *user);

#endif
