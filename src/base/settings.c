#include "base/settings.h"

#include "base/log.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define ALL_TRANSPORTS "peer,host,ipc,shm,ucx,tcp,fabric"
#define ALL_PATHS "direct,relay,bounce,rails"

const mgi_setting_t mgi_setting_table[MGI_SETTING_COUNT] = {
    [MGI_SETTING_LOG] = {"MGI_LOG", MGI_SETTING_CHOICE, "off", 0, 0, "off,warn,info,debug",
                         "What is written to standard error, or given to the program's callback. "
                         "Unset, a callback and the `mgi` command get warnings."},
    [MGI_SETTING_BUDGET_BYTES] = {"MGI_BUDGET_BYTES", MGI_SETTING_SIZE, "256MiB", 1, UINT64_MAX,
                                  NULL,
                                  "The most buffer memory that a channel takes for one endpoint."},
    [MGI_SETTING_LANES] = {"MGI_LANES", MGI_SETTING_NUMBER, "auto", 1, 4096, NULL,
                           "Ring buffers between each pair of endpoints, which is also the most "
                           "blocks that an endpoint can run. Auto: 4 for each of the endpoint's "
                           "SMs; without GPUs 1, or 4 for each rail."},
    [MGI_SETTING_SLOT_BYTES] = {"MGI_SLOT_BYTES", MGI_SETTING_SIZE, "auto", MGI_MAX_ROW_BYTES,
                                MGI_MAX_RECORD_BYTES, NULL,
                                "Largest batch, rounded up to 256 bytes. Auto: 32KiB with GPUs, "
                                "256KiB with the copy engine, "
                                "64KiB with rails, else up to "
                                "256KiB; or less to fit the budget."},
    [MGI_SETTING_SLOT_COUNT] =
        {"MGI_SLOT_COUNT", MGI_SETTING_NUMBER, "auto", 2, 64, NULL,
         "Batches in flight on one ring. Auto: 3 with GPUs, else 8; or fewer "
         "to fit the budget."},
    [MGI_SETTING_TIMEOUT_MS] = {"MGI_TIMEOUT_MS", MGI_SETTING_DURATION, "600000", 1, UINT64_MAX,
                                NULL,
                                "A transfer fails if it has not ended this long after it was "
                                "made. It also limits planning and collective calls."},
    [MGI_SETTING_STALL_MS] = {"MGI_STALL_MS", MGI_SETTING_DURATION, "10000", 1, UINT64_MAX, NULL,
                              "A transfer fails once all of its endpoints have done nothing but "
                              "wait for each other this long."},
    [MGI_SETTING_STOP_MS] =
        {"MGI_STOP_MS", MGI_SETTING_DURATION, "10000", 1, UINT64_MAX, NULL,
         "How long a call waits for the endpoints of a failed transfer to stop."},
    [MGI_SETTING_TRANSPORTS] = {"MGI_TRANSPORTS", MGI_SETTING_SET, ALL_TRANSPORTS, 0, 0,
                                ALL_TRANSPORTS,
                                "The transports that may be used. If the list has neither peer nor "
                                "host, both stay enabled."},
    [MGI_SETTING_LEGACY_IPC] =
        {"MGI_LEGACY_IPC", MGI_SETTING_CHOICE, "off", 0, 0, "off,on",
         "Share MGI's own GPU memory by legacy CUDA IPC, instead of by file descriptors."},
    [MGI_SETTING_SIMD] = {"MGI_SIMD", MGI_SETTING_CHOICE, "avx512", 0, 0, "none,avx2,avx512",
                          "The widest vector instructions that CPU endpoints use, where the "
                          "processor has them."},
    [MGI_SETTING_HOST] = {"MGI_HOST", MGI_SETTING_TEXT, "", 0, 0, NULL,
                          "This host's identity. Unset: its name and boot id."},
    [MGI_SETTING_TOPO_FILE] = {"MGI_TOPO_FILE", MGI_SETTING_TEXT, "", 0, 0, NULL,
                               "A topology file to read instead of discovering this host."},
    [MGI_SETTING_GPU_MODEL] =
        {"MGI_GPU_MODEL", MGI_SETTING_TEXT, "", 0, 0, NULL,
         "The GPUs' card, such as H100 or RTX A6000, for a topology file that does not name it."},
    [MGI_SETTING_NETWORK_IFACES] =
        {"MGI_NETWORK_IFACES", MGI_SETTING_TEXT, "", 0, 0, NULL,
         "The NICs to use: interfaces or RDMA devices, joined by commas, with shell wildcards. "
         "Unset: all that are up, except loopback and container bridges."},
    [MGI_SETTING_GDR_FORCE] = {"MGI_GDR_FORCE", MGI_SETTING_CHOICE, "off", 0, 0, "off,on",
                               "Assume that GPUDirect RDMA works, even if it is not detected."},
    [MGI_SETTING_XPI_GB_PER_S] = {"MGI_XPI_GB_PER_S", MGI_SETTING_NUMBER, "50", 1, 100000, NULL,
                                  "The base rate between NUMA nodes, in GB/s. It is scaled by the "
                                  "local distance over the distance between the nodes."},
    [MGI_SETTING_JOB] =
        {"MGI_JOB", MGI_SETTING_TEXT, "", 0, 0, NULL,
         "The job's name. Unset: taken from the launcher. With no launcher, set this or MGI_ROOT."},
    [MGI_SETTING_RANK] = {"MGI_RANK", MGI_SETTING_TEXT, "", 0, 0, NULL,
                          "This process's number in its job, from 0. Unset: the launcher's."},
    [MGI_SETTING_JOB_SIZE] = {"MGI_SIZE", MGI_SETTING_TEXT, "", 0, 0, NULL,
                              "How many processes the job has. Unset: the launcher's, or 1."},
    [MGI_SETTING_RUN_ID] = {"MGI_RUN_ID", MGI_SETTING_TEXT, "", 0, 0, NULL,
                            "`mgi run` sets it, to keep apart jobs that have one name."},
    [MGI_SETTING_ROOT] = {"MGI_ROOT", MGI_SETTING_TEXT, "", 0, 0, NULL,
                          "ADDRESS:PORT at which rank 0 runs the controller."},
    [MGI_SETTING_CONTROLLER] =
        {"MGI_CONTROLLER", MGI_SETTING_TEXT, "", 0, 0, NULL,
         "ADDRESS:PORT of a running `mgi controller`. It wins over MGI_ROOT."},
    [MGI_SETTING_TOKEN] = {"MGI_TOKEN", MGI_SETTING_TEXT, "", 0, 0, NULL,
                           "The secret that both ends of every connection must know. Any address "
                           "but loopback needs one of at least 16 bytes."},
    [MGI_SETTING_TOKEN_FILE] = {"MGI_TOKEN_FILE", MGI_SETTING_TEXT, "", 0, 0, NULL,
                                "A file whose first line is the token. MGI_TOKEN overrides it."},
    [MGI_SETTING_ENCRYPT] = {"MGI_ENCRYPT", MGI_SETTING_CHOICE, "on", 0, 0, "off,on",
                             "Encrypt TCP between hosts. Off uses only a checksum, and applies "
                             "only if both ends set it."},
    [MGI_SETTING_JOIN_MS] = {"MGI_JOIN_MS", MGI_SETTING_DURATION, "120000", 1, UINT64_MAX, NULL,
                             "How long making a group waits for its other processes, and for its "
                             "root's name to resolve."},
    [MGI_SETTING_HEARTBEAT_MS] = {"MGI_HEARTBEAT_MS", MGI_SETTING_DURATION, "10000", 500,
                                  UINT64_MAX, NULL,
                                  "A rank that is silent for longer than this is lost. All ranks "
                                  "use the longest value among them."},
    [MGI_SETTING_STREAMS] =
        {"MGI_STREAMS", MGI_SETTING_NUMBER, "auto", 1, 16, NULL,
         "Threads that move rows over the network, each with its own connections. A group's "
         "channels "
         "share them, and use at most one for each lane. Auto: up to 8, as cores allow."},
    [MGI_SETTING_PATHS] =
        {"MGI_PATHS", MGI_SETTING_SET, ALL_PATHS, 0, 0, ALL_PATHS,
         "The kinds of path that rows may take. Without rails, two ranks use one NIC."},
    [MGI_SETTING_SCHEDULER] = {"MGI_SCHEDULER", MGI_SETTING_CHOICE, "adaptive", 0, 0,
                               "adaptive,weighted,least-loaded",
                               "How a pair's batches are shared among its paths."},
    [MGI_SETTING_ORDERED] = {"MGI_ORDERED", MGI_SETTING_CHOICE, "off", 0, 0, "off,on",
                             "Keep the rows from one block or CPU thread to one destination on one "
                             "path, so that they arrive in order."},
    [MGI_SETTING_COPY_ENGINE] =
        {"MGI_COPY_ENGINE", MGI_SETTING_CHOICE, "off", 0, 0, "off,on",
         "Move rows to mapped memory with the GPU's copy engine, instead of by kernel stores."},
    [MGI_SETTING_PLAN_FILE] = {"MGI_PLAN_FILE", MGI_SETTING_TEXT, "", 0, 0, NULL,
                               "A stored plan for every channel that is not given one."},
    [MGI_SETTING_RELAY_SMS] =
        {"MGI_RELAY_SMS", MGI_SETTING_NUMBER, "8", 1, 64, NULL,
         "SMs that a GPU spends on relays and bounces, when the plan uses them."},
    [MGI_SETTING_NIC_DIRECT] =
        {"MGI_NIC_DIRECT", MGI_SETTING_CHOICE, "auto", 0, 0, "auto,off,on",
         "Let UCX send and receive GPU memory without host staging. Auto: only where the topology "
         "shows GPUDirect, and for channels only with zero-copy RDMA."},
    [MGI_SETTING_SILENCE_MS] = {"MGI_SILENCE_MS", MGI_SETTING_DURATION, "400", 50, UINT64_MAX, NULL,
                                "A rail is dead after this much silence, if another rail to the "
                                "same rank works. All ranks use the longest value among them."},
    [MGI_SETTING_EMULATE] = {"MGI_EMULATE", MGI_SETTING_NUMBER, "0", 0, 1000000, NULL,
                             "If not 0, each link of the topology is paced at its rate divided by "
                             "this. For groups of one process."},
    [MGI_SETTING_TIMELINE] =
        {"MGI_TIMELINE", MGI_SETTING_TEXT, "", 0, 0, NULL,
         "A file for a timeline that Perfetto opens. Ranks above 0 add .RANK to the name."},
    [MGI_SETTING_OPERATOR_BYTES] =
        {"MGI_OPERATOR_BYTES", MGI_SETTING_SIZE, "auto", 65536, UINT64_MAX, NULL,
         "The most memory that all of a group's operators hold for one endpoint. Auto: its GPU's "
         "free memory, or its share of half the host's memory."},
    [MGI_SETTING_SMALL_ROWS] = {"MGI_SMALL_ROWS", MGI_SETTING_NUMBER, "65536", 0, 1U << 30, NULL,
                                "If all of a group's endpoints share one GPU, the first endpoint "
                                "alone processes tables with fewer rows than this."},
    [MGI_SETTING_SPILL_HOST_BYTES] =
        {"MGI_SPILL_HOST_BYTES", MGI_SETTING_SIZE, "auto", 1, UINT64_MAX, NULL,
         "The most pinned memory that a process spills to from its GPUs, in blocks of 64 MiB. "
         "Auto: its share of half the host's memory."},
    [MGI_SETTING_SPILL_DIR] = {"MGI_SPILL_DIR", MGI_SETTING_TEXT, "", 0, 0, NULL,
                               "The folder to which operators spill. Unset: TMPDIR, or /tmp."},
    [MGI_SETTING_EAGER_BYTES] = {"MGI_EAGER_BYTES", MGI_SETTING_SIZE, "16KiB", 0, 1 << 20, NULL,
                                 "The longest message that is copied to its receiver at once."},
    [MGI_SETTING_EAGER_BUFFER_BYTES] =
        {"MGI_EAGER_BUFFER_BYTES", MGI_SETTING_SIZE, "1MiB", 0, 1 << 30, NULL,
         "The most bytes of eager messages that an endpoint buffers from one sender."},
    [MGI_SETTING_HYBRID_BYTES] = {"MGI_HYBRID_BYTES", MGI_SETTING_SIZE, "64KiB", 0, 16 << 20, NULL,
                                  "The longest message that the sender buffers, so that the send "
                                  "need not wait for the receive."},
    [MGI_SETTING_HYBRID_COPIES] =
        {"MGI_HYBRID_COPIES", MGI_SETTING_NUMBER, "64", 0, 65536, NULL,
         "The most hybrid (sender-buffered) messages that an endpoint holds at once."},
    [MGI_SETTING_ATTACH] =
        {"MGI_ATTACH", MGI_SETTING_CHOICE, "on", 0, 0, "off,on",
         "Whether messages use cross-memory attach, where the system allows it."},
    [MGI_SETTING_PUT_AND_GET] =
        {"MGI_PUT_AND_GET", MGI_SETTING_CHOICE, "auto", 0, 0, "auto,off,on",
         "Whether messages over UCX use its puts and gets. Auto: on RDMA NICs."},
    [MGI_SETTING_AM_CREDITS] = {"MGI_AM_CREDITS", MGI_SETTING_NUMBER, "32", 1, 4096, NULL,
                                "The most active-message requests that a port may have "
                                "outstanding, and the most that it queues."},
    [MGI_SETTING_AM_RESIDENT] =
        {"MGI_AM_RESIDENT", MGI_SETTING_NUMBER, "64", 1, 1 << 20, NULL,
         "The most active-message ports of one endpoint that hold buffers at once."},
};

static bool parse_digits(const char **text, uint64_t *value)
{
    const char *start = *text;
    for (*value = 0; **text >= '0' && **text <= '9'; ++*text) {
        if (__builtin_mul_overflow(*value, 10U, value) ||
            __builtin_add_overflow(*value, (unsigned)(**text - '0'), value))
            return false;
    }
    return *text != start;
}

bool mgi_parse_number(const char *text, uint64_t *value)
{
    return parse_digits(&text, value) && *text == '\0';
}

bool mgi_parse_real(const char *text, double *value, const char **rest)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    if (rest)
        *rest = end;
    return end != text && (rest || *end == '\0') && isfinite(*value);
}

bool mgi_parse_size(const char *text, uint64_t *value)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    if (!parse_digits(&text, value))
        return false;
    if (*text == '\0')
        return true;
    text += *text == ' ';
    for (size_t i = 0; i < sizeof(units) / sizeof(units[0]); i++) {
        if (strcasecmp(text, units[i]) == 0)
            return !__builtin_mul_overflow(*value, UINT64_C(1) << (10 * i), value);
    }
    return false;
}

static bool find_choice(const char *choices, const char *word, size_t length, uint64_t *position)
{
    for (*position = 0;; ++*position) {
        const size_t choice_length = strcspn(choices, ",");
        if (choice_length == length && strncasecmp(choices, word, length) == 0)
            return true;
        if (choices[choice_length] == '\0')
            return false;
        choices += choice_length + 1;
    }
}

static bool parse_set(const char *choices, const char *text, uint64_t *mask)
{
    *mask = 0;
    for (text += strspn(text, ", "); *text; text += strspn(text, ", ")) {
        const size_t length = strcspn(text, ", ");
        uint64_t position;
        if (!find_choice(choices, text, length, &position))
            return false;
        *mask |= UINT64_C(1) << position;
        text += length;
    }
    return *mask != 0;
}

static mgi_status_t check_limits(const mgi_setting_t *setting, const char *name, uint64_t value)
{
    if (value < setting->lowest)
        return mgi_fail(MGI_ERR_INVALID, "%s is %" PRIu64 "; it must be at least %" PRIu64, name,
                        value, setting->lowest);
    if (value > setting->highest)
        return mgi_fail(MGI_ERR_INVALID, "%s is %" PRIu64 "; it must be at most %" PRIu64, name,
                        value, setting->highest);
    return MGI_OK;
}

static mgi_status_t parse_setting(const mgi_setting_t *setting, const char *text, uint64_t *value)
{
    *value = 0;
    if (strcasecmp(text, "auto") == 0 && strcmp(setting->default_text, "auto") == 0)
        return MGI_OK;

    const char *expected = "";
    switch (setting->type) {
    case MGI_SETTING_NUMBER:
        if (mgi_parse_number(text, value))
            return check_limits(setting, setting->name, *value);
        expected = "a whole number";
        break;
    case MGI_SETTING_SIZE:
        if (mgi_parse_size(text, value))
            return check_limits(setting, setting->name, *value);
        expected = "a size such as 65536, 64KiB or 1GiB";
        break;
    case MGI_SETTING_DURATION:
        *value = MGI_FOREVER;
        if (strcasecmp(text, "forever") == 0 || mgi_parse_number(text, value))
            return check_limits(setting, setting->name, *value);
        expected = "whole milliseconds, or forever";
        break;
    case MGI_SETTING_CHOICE:
        if (find_choice(setting->choices, text, strlen(text), value))
            return MGI_OK;
        expected = "one of ";
        break;
    case MGI_SETTING_SET:
        if (parse_set(setting->choices, text, value))
            return MGI_OK;
        expected = "some of ";
        break;
    case MGI_SETTING_TEXT:
        return MGI_OK;
    }
    return mgi_fail(MGI_ERR_INVALID, "%s is '%s'; it must be %s%s", setting->name, text, expected,
                    setting->choices ? setting->choices : "");
}

const char *mgi_setting_text(const mgi_setting_t *setting)
{
    const char *text = getenv(setting->name);
    return text && *text ? text : NULL;
}

/* `others` are not settings, but ./dev and the tests read them. */
static bool is_known(const char *name, size_t length)
{
    static const char *const others[] = {"MGI_CUDA=", "MGI_QUICK_KERNELS=", "MGI_TEST_"};
    for (size_t i = 0; i < sizeof(others) / sizeof(others[0]); i++) {
        if (strncmp(name, others[i], strlen(others[i])) == 0)
            return true;
    }
    for (int id = 0; id < MGI_SETTING_COUNT; id++) {
        const char *known = mgi_setting_table[id].name;
        if (strlen(known) == length && strncmp(known, name, length) == 0)
            return true;
    }
    return false;
}

static void warn_of_typos(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!mgi_log_wants(MGI_LOG_WARN) || atomic_flag_test_and_set(&warned))
        return;
    for (char **variable = environ; variable && *variable; variable++) {
        const size_t length = strcspn(*variable, "=");
        if (strncmp(*variable, "MGI_", 4) == 0 && !is_known(*variable, length))
            mgi_warn("%.*s is set, but is not a setting; check its spelling against `mgi config`",
                     (int)length, *variable);
    }
}

static mgi_status_t start_log(void)
{
    const mgi_setting_t *setting = &mgi_setting_table[MGI_SETTING_LOG];
    const char *text = mgi_setting_text(setting);
    uint64_t position = 0;
    if (text)
        MGI_TRY(parse_setting(setting, text, &position));
    mgi_log_apply_setting(text ? (mgi_log_level_t)(MGI_LOG_OFF + position) : MGI_LOG_DEFAULT);
    warn_of_typos();
    return MGI_OK;
}

mgi_status_t mgi_settings_read(mgi_settings_t *settings)
{
    MGI_TRY(start_log());
    for (int id = 0; id < MGI_SETTING_COUNT; id++) {
        const mgi_setting_t *setting = &mgi_setting_table[id];
        const char *text = mgi_setting_text(setting);
        const mgi_status_t status =
            parse_setting(setting, text ? text : setting->default_text, &settings->values[id]);
        if (status != MGI_OK)
            return status;
    }
    return MGI_OK;
}

mgi_status_t mgi_setting_choose(const mgi_settings_t *settings, mgi_setting_id_t id,
                                const char *option_name, uint64_t option, uint64_t *value)
{
    *value = option ? option : settings->values[id];
    return option ? check_limits(&mgi_setting_table[id], option_name, option) : MGI_OK;
}
