/* What `mgi controller`, `mgi agent` and `mgi status` share. */
#ifndef MGI_TOOLS_SERVICES_H
#define MGI_TOOLS_SERVICES_H

#include "command.h"

#include "control/location.h"
#include "control/token.h"

typedef struct service {
    mgi_location_t location; /* The controller's location. */
    char token[MGI_TOKEN_BYTES];
    mgi_credentials_t credentials;
    uint64_t heartbeat_ms;
} service_t;

/* `address` may be NULL, for MGI_CONTROLLER or else the default. With `waits`, name resolution is
 * retried for up to MGI_JOIN_MS. */
bool find_service(const char *address, bool waits, service_t *service);

#endif
