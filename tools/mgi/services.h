/* What `mgi controller`, `mgi agent` and `mgi status` share. */
#ifndef MGI_TOOLS_SERVICES_H
#define MGI_TOOLS_SERVICES_H

#include "command.h"

#include "control/launcher.h"
#include "net/handshake.h"

typedef struct service {
    mgi_address_t address; /* The controller's. */
    char token[MGI_TOKEN_BYTES];
    mgi_key_t key;
    uint64_t heartbeat_ms;
} service_t;

/* `address` may be NULL, for MGI_CONTROLLER or else the default. */
bool find_service(const char *address, service_t *service);

#endif
