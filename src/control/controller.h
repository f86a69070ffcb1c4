/* The controller: a registry behind a listener, on a thread of its own. */
#ifndef MGI_CONTROL_CONTROLLER_H
#define MGI_CONTROL_CONTROLLER_H

#include "control/location.h"

#define MGI_MAX_CLIENTS 16384

typedef struct mgi_controller mgi_controller_t;

typedef struct mgi_controller_options {
    mgi_location_t location;
    const char *token; /* Empty for none, which only a private location allows. */
    uint64_t heartbeat_ms;
    bool encrypts;
    void (*log)(const char *text); /* Called on the controller's thread; or NULL. */
} mgi_controller_options_t;

/* A port of 0 in the options is replaced by the chosen port. */
mgi_status_t mgi_controller_start(mgi_controller_options_t *options, mgi_controller_t **out);
void mgi_controller_stop(mgi_controller_t *controller);

/* From now on only a job of that name may form. */
void mgi_controller_expect(mgi_controller_t *controller, const char *job);

#endif
