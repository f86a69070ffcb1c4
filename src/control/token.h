/* The shared secret that authenticates connections. */
#ifndef MGI_CONTROL_TOKEN_H
#define MGI_CONTROL_TOKEN_H

#include "base/status.h"

#include <stdbool.h>

#define MGI_TOKEN_BYTES 129

/* From MGI_TOKEN or MGI_TOKEN_FILE; empty if neither is set. */
mgi_status_t mgi_token_read(char token[MGI_TOKEN_BYTES]);

/* Whether the token is long enough for use beyond loopback. */
bool mgi_token_is_strong(const char *token);

/* Fails unless the token is strong. `what` names the address or job that goes beyond loopback. */
mgi_status_t mgi_token_require(const char *token, const char *what);

#endif
