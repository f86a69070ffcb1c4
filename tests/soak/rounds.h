/* The work and the faults of the soak, between two ranks that draw the same random numbers. */
#ifndef MGI_TESTS_ROUNDS_H
#define MGI_TESTS_ROUNDS_H

#include "work/world.h"

#include <mgi/message.h>

typedef struct era {
    world_t world;
    mgi_messenger_t *messenger;
    mgi_mailbox_t *mailbox; /* Of this rank's first endpoint. */
    uint64_t random;
    bool (*break_a_rail)(mgi_messenger_t *messenger, uint64_t random); /* The caller's. */
} era_t;

typedef struct kind_of_round {
    const char *name;
    bool (*play)(era_t *era);
    uint64_t played;
} kind_of_round_t;

/* The last has no name. */
extern kind_of_round_t kinds_of_round[];

/* Close it even on failure. */
bool era_open(era_t *era, const char *id, int rank, mgi_device_kind_t kind, uint64_t seed);
bool era_close(era_t *era);
bool era_play(era_t *era);

#endif
