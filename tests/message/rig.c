/* Usage: message_tests host|shm|copy|tcp|ucx|put [PATTERN] */
#include "rig.h"

#include <mgi/hash.h>

#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *transport;
mgi_group_t *groups[2];
mgi_messenger_t *messengers[2];
mgi_mailbox_t *boxes[MAX_BOXES];

static char id[MGI_GROUP_ID_BYTES];
static int endpoint_count;
static mgi_messenger_options_t messenger_options;
static pid_t running_victim;

bool rig_is(const char *name)
{
    return strcmp(transport, name) == 0;
}

bool rig_is_distant(void)
{
    return rig_is("tcp") || rig_is("ucx") || rig_is("put");
}

static const char *transport_name(void)
{
    return rig_is("copy") ? "shm" : rig_is("put") ? "ucx" : transport;
}

static int rank_count(void)
{
    return rig_is("host") ? 1 : 2;
}

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {sizeof(options),
                                         (size_t)(rig_is("host") ? endpoint_count
                                                  : rank         ? endpoint_count - 1
                                                                 : 1),
                                         MGI_DEVICE_CPU,
                                         NULL,
                                         (uint64_t)rank,
                                         (uint64_t)rank_count(),
                                         rig_is("host") ? NULL : id,
                                         .timeout_ms = WAIT_LIMIT_MS};
    return mgi_group_create(&options, &groups[rank]);
}

static mgi_status_t make_messenger(int rank, void *context __attribute__((unused)))
{
    return mgi_messenger_create(groups[rank], &messenger_options, &messengers[rank]);
}

void rig_form(int endpoints)
{
    endpoint_count = endpoints;
    if (!rig_is("host"))
        assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(rank_count(), join, NULL, MGI_OK, NULL);
}

void rig_open(int endpoints, mgi_messenger_options_t options)
{
    messenger_options = options;
    messenger_options.struct_size = sizeof(options);
    rig_form(endpoints);
    on_all_ranks(rank_count(), make_messenger, NULL, MGI_OK, NULL);
    for (int i = 0; i < endpoints; i++)
        assert_ok(mgi_messenger_mailbox(messengers[i && !rig_is("host")], i, &boxes[i]));
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    assert_ok(mgi_mailbox_path(boxes[0], 1, 0, &path));
    assert_string_equal(path.transport, transport_name());
}

static mgi_status_t leave(int rank, void *context __attribute__((unused)))
{
    const mgi_status_t status = mgi_messenger_destroy(messengers[rank]);
    return status == MGI_OK ? mgi_group_destroy(groups[rank]) : status;
}

int rig_close(void **state __attribute__((unused)))
{
    if (running_victim)
        rig_kill(running_victim);
    on_all_ranks(2, leave, NULL, MGI_OK, NULL);
    messengers[0] = messengers[1] = NULL;
    groups[0] = groups[1] = NULL;
    unsetenv("MGI_HEARTBEAT_MS");
    unsetenv("MGI_EAGER_BUFFER_BYTES");
    return 0;
}

mgi_mailbox_stats_t stats_of(int endpoint)
{
    mgi_mailbox_stats_t stats = MGI_MAILBOX_STATS_INIT;
    assert_ok(mgi_mailbox_stats(boxes[endpoint], &stats));
    return stats;
}

char *random_bytes(uint64_t bytes, uint64_t seed)
{
    uint64_t *words = malloc(bytes + sizeof(uint64_t));
    assert_non_null(words);
    for (uint64_t i = 0; words && i <= bytes / sizeof(uint64_t); i++)
        words[i] = mgi_hash_more(seed, i);
    return (char *)words;
}

static void open_one_rank(int rank)
{
    endpoint_count = 2;
    messenger_options = (mgi_messenger_options_t)MGI_MESSENGER_OPTIONS_INIT;
    assert_ok(join(rank, NULL));
    assert_ok(make_messenger(rank, NULL));
    assert_ok(mgi_messenger_mailbox(messengers[rank], rank, &boxes[rank]));
}

pid_t rig_open_with_victim(void)
{
    char *arguments[] = {"message_tests", (char *)transport, "--victim", id, NULL};
    assert_ok(mgi_group_id_create(NULL, id));
    assert_int_equal(posix_spawn(&running_victim, "/proc/self/exe", NULL, NULL, arguments, environ),
                     0);
    open_one_rank(0);
    return running_victim;
}

void rig_kill(pid_t victim)
{
    kill(victim, SIGKILL);
    waitpid(victim, NULL, 0);
    running_victim = 0;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    transport = argv[1];
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_TRANSPORTS", transport_name(), 1);
    setenv("MGI_ATTACH", rig_is("copy") ? "off" : "on", 1);
    setenv("MGI_PUT_AND_GET", rig_is("put") ? "on" : "auto", 1);
    setenv("MGI_TIMEOUT_MS", "60000", 1);
    if (argc == 4) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        snprintf(id, sizeof(id), "%s", argv[3]);
        open_one_rank(1);
        rig_victim(boxes[1]);
        _Exit(0);
    }
    if (argc == 3)
        cmocka_set_test_filter(argv[2]);
    return run_tagged_tests() + run_active_tests();
}
