/* Mailboxes of threads or of ranks, which the test's one thread drives; and a rank that can die. */
#ifndef MGI_TESTS_MESSAGE_RIG_H
#define MGI_TESTS_MESSAGE_RIG_H

#include "../support/ranks.h"

#include <mgi/active.h>

#include <stdbool.h>

#define WAIT_LIMIT_MS 60000
#define MAX_BOXES 9

/* "host" is one process. With "shm", "copy" (no attach), "tcp", "ucx" and "put" (its puts and gets)
 * there are two ranks. */
extern mgi_group_t *groups[2];
extern mgi_messenger_t *messengers[2];
extern mgi_mailbox_t *boxes[MAX_BOXES];

/* Rank 0 has endpoint 0, and rank 1 the rest. */
void rig_open(int endpoints, mgi_messenger_options_t options);
int rig_close(void **state);
void rig_form(int endpoints); /* The groups alone. */

bool rig_is(const char *name);
bool rig_is_distant(void);
mgi_mailbox_stats_t stats_of(int endpoint);

/* Rank 1 is another process, which runs `rig_victim()`. */
pid_t rig_open_with_victim(void);
void rig_victim(mgi_mailbox_t *box);
void rig_kill(pid_t victim);

char *random_bytes(uint64_t bytes, uint64_t seed);

int run_tagged_tests(void);
int run_active_tests(void);

#define RIGGED(test) cmocka_unit_test_teardown(test, rig_close)

#endif
