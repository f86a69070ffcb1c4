/*
 * Each check is `mgi bench` in a process of its own, so that a crash or a stuck driver costs one
 * line of the report, and so that the line can be run again by itself.
 */
#include "selftest.h"

#include "child.h"
#include "control/launcher.h"
#include "work/print.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIMIT_MS 600000
#define MAX_WORDS 32

typedef enum reach {
    ANY_JOB,
    ONE_PROCESS, /* These two start their own jobs, and so are left out under a launcher. */
    PROCESSES
} reach_t;

typedef struct check {
    const char *name;
    const char *words; /* For `mgi bench`. */
    reach_t reach;
    const char *transport;
    const char *copy_engine; /* The value of its setting; or NULL, to leave the user's. */
} check_t;

#define OVER(transport)                                                                            \
    {"rows over " transport, "exchange", PROCESSES, transport, NULL},                              \
        {"tables over " transport, "tables", PROCESSES, transport, NULL},                          \
        {"messages over " transport, "pingpong --row-bytes 1MiB", PROCESSES, transport, NULL},     \
    {                                                                                              \
        "halos over " transport, "halo --extent 8", PROCESSES, transport, NULL                     \
    }

static const check_t checks[] = {
    {"pairs, directly", "pairs --paths direct", ANY_JOB, NULL, "off"},
    {"pairs, on every path", "pairs", ANY_JOB, NULL, NULL},
    {"pairs, copy engine", "pairs --paths direct", ANY_JOB, NULL, "on"},
    {"rows", "exchange", ANY_JOB, NULL, NULL},
    {"short rows", "exchange --row-bytes 12", ANY_JOB, NULL, NULL},
    {"wide rows", "exchange --row-bytes 2044", ANY_JOB, NULL, NULL},
    {"records", "exchange --row-bytes variable", ANY_JOB, NULL, NULL},
    {"group-by", "groupby", ANY_JOB, NULL, NULL},
    {"join", "join", ANY_JOB, NULL, NULL},
    {"strings and NULLs", "tables", ANY_JOB, NULL, NULL},
    {"spilling", "spill", ANY_JOB, NULL, NULL},
    {"short messages", "pingpong", ANY_JOB, NULL, NULL},
    {"long messages", "pingpong --row-bytes 1MiB", ANY_JOB, NULL, NULL},
    {"active messages", "am", ANY_JOB, NULL, NULL},
    {"halos", "halo --extent 8", ANY_JOB, NULL, NULL},
    {"rows over host", "exchange", ONE_PROCESS, "host", NULL},
    OVER("ipc"),
    OVER("shm"),
    OVER("ucx"),
    OVER("tcp"),
};

typedef struct selftest {
    const arguments_t *arguments;
    mgi_placement_t placement;
    char program[PATH_MAX];
    json_t *info;
    size_t gpus; /* That the checks use. */
} selftest_t;

/* `line` is words that hold no space, after `mgi`; "mgi" among them is this program too. */
static int run_self(const selftest_t *test, const char *line, const char *const *settings,
                    child_t *child)
{
    const char *words[MAX_WORDS] = {test->program};
    char text[512], *rest = NULL;
    size_t count = 1;
    snprintf(text, sizeof(text), "%s", line);
    for (char *word = strtok_r(text, " ", &rest); word && count + 1 < MAX_WORDS;
         word = strtok_r(NULL, " ", &rest))
        words[count++] = strcmp(word, "mgi") == 0 ? test->program : word;
    *child = (child_t){.arguments = words, .settings = settings, .limit_ms = LIMIT_MS};
    const int error = child_run(child);
    child->arguments = NULL;
    return error;
}

/* What a command prints: parsed if it can be, and else as text, with its errors. */
static json_t *ask(const selftest_t *test, const char *line)
{
    child_t child;
    const int error = run_self(test, line, NULL, &child);
    json_t *answer = error ? json_text(strerror(error)) : json_loads(child.output, 0, NULL);
    if (!answer)
        answer = json_sprintf("%s%s", child.output, child.errors);
    child_free(&child);
    return answer ? answer : json_null();
}

static json_t *list_settings(const selftest_t *test)
{
    json_t *config = ask(test, "config --json"), *set = json_object(), *setting;
    size_t i;
    json_array_foreach (json_object_get(config, "settings"), i, setting) {
        if (json_is_true(json_object_get(setting, "set")))
            json_object_set(set, text_at(setting, "name"), json_object_get(setting, "value"));
    }
    json_decref(config);
    for (char **variable = environ; *variable; variable++) {
        char name[80];
        const int length = (int)strcspn(*variable, "=");
        snprintf(name, sizeof(name), "%.*s", length, *variable);
        if (strncmp(name, "UCX_", 4) == 0 || strncmp(name, "CUDA_", 5) == 0)
            json_object_set_new(set, name, json_text(getenv(name)));
    }
    return set;
}

static json_t *describe_host(const selftest_t *test)
{
    const bool as_json = has_option(test->arguments, OPTION_JSON);
    struct utsname system = {0};
    uname(&system);
    return json_pack("{s:o, s:I, s:o, s:o, s:o, s:[]}", "system",
                     json_sprintf("%s %s %s", system.sysname, system.release, system.machine),
                     "processes", (json_int_t)test->placement.size, "settings", list_settings(test),
                     "info", as_json ? json_incref(test->info) : ask(test, "info"), "topology",
                     ask(test, as_json ? "topo --json" : "topo"), "checks");
}

static bool uses_copy_engine(const check_t *check)
{
    return check->copy_engine && strcmp(check->copy_engine, "on") == 0;
}

static const char *why_skipped(const selftest_t *test, const check_t *check)
{
    const json_t *transport;
    size_t i;
    /* Other ranks of a job may have GPUs, and would wait for this one. */
    if (uses_copy_engine(check) && !test->gpus && test->placement.size == 1)
        return "it needs GPU endpoints";
    if (!check->transport)
        return NULL;
    json_array_foreach (json_object_get(test->info, "transports"), i, transport) {
        if (strcmp(text_at(transport, "name"), check->transport) == 0 &&
            *text_at(transport, "why_not"))
            return text_at(transport, "why_not");
    }
    return !test->gpus && strcmp(check->transport, "ipc") == 0 ? "it needs GPU endpoints" : NULL;
}

static void write_line(const selftest_t *test, const check_t *check, char *line, size_t room)
{
    const arguments_t *arguments = test->arguments;
    const char *device = arguments->texts[OPTION_DEVICE];
    const uint64_t bytes = has_option(arguments, OPTION_BYTES) ? arguments->bytes
                           : test->gpus                        ? 256 << 20
                                                               : 32 << 20;
    char launcher[40] = "", endpoints[40] = "", size[40] = "";

    /* Left alone, it makes as many trips as fit into a short time. */
    if (!strstr(check->words, "pingpong"))
        snprintf(size, sizeof(size), " --bytes %llu", (unsigned long long)bytes);
    if (check->reach == PROCESSES)
        snprintf(launcher, sizeof(launcher), "run -n %zu -- mgi ", test->gpus > 2 ? test->gpus : 2);
    else if (arguments->endpoints)
        snprintf(endpoints, sizeof(endpoints), " --endpoints %d", (int)arguments->endpoints);
    snprintf(line, room, "%sbench %s%s%s --device %s --repeat 3 --json", launcher, check->words,
             endpoints, size, device ? device : "auto");
}

static json_t *explain(const child_t *child, int error)
{
    if (error)
        return json_sprintf("it could not be started: %s", strerror(error));
    if (child->is_late)
        return json_sprintf("it had not ended after %d s", LIMIT_MS / 1000);
    if (WIFSIGNALED(child->status))
        return json_sprintf("it was ended by signal %d (%s)", WTERMSIG(child->status),
                            strsignal(WTERMSIG(child->status)));
    return json_sprintf("it ended with exit status %d", WEXITSTATUS(child->status));
}

static json_t *run_check(const selftest_t *test, const check_t *check)
{
    char line[256], setting[MGI_JOB_BYTES + 32] = "", engine[32] = "";
    const char *reason = why_skipped(test, check);
    if (reason)
        return json_pack("{s:s, s:s, s:s}", "name", check->name, "outcome", "skipped", "reason",
                         reason);
    write_line(test, check, line, sizeof(line));
    if (check->transport)
        snprintf(setting, sizeof(setting), "MGI_TRANSPORTS=%s", check->transport);
    else if (test->placement.size > 1)
        snprintf(setting, sizeof(setting), "MGI_JOB=%.190s-%td", test->placement.job,
                 check - checks);

    if (check->copy_engine)
        snprintf(engine, sizeof(engine), "MGI_COPY_ENGINE=%s", check->copy_engine);

    child_t child;
    const char *settings[] = {setting, *engine ? engine : NULL, NULL};
    const char *shown = check->transport ? setting : engine;
    const int error = run_self(test, line, settings + !*setting, &child);
    json_t *result = error ? NULL : json_loads(child.output, 0, NULL);
    const bool passed = !error && child.status == 0 &&
                        (test->placement.rank || json_is_true(json_object_get(result, "verified")));
    json_t *entry =
        json_pack("{s:s, s:s, s:o*, s:o, s:o, s:o?}", "name", check->name, "outcome",
                  passed ? "passed" : "failed", "reason", passed ? NULL : explain(&child, error),
                  "command", json_sprintf("%s%smgi %s", shown, *shown ? " " : "", line), "errors",
                  json_text(error ? "" : child.errors), "result", result);
    child_free(&child);
    return entry;
}

static json_t *pairs_of(const json_t *entry)
{
    return json_object_get(json_object_get(entry, "result"), "pairs");
}

/* The first check has visited the same pairs, in the same order. */
static void compare_with_stores(json_t *entry, const json_t *report)
{
    const json_t *by_stores = pairs_of(json_array_get(json_object_get(report, "checks"), 0));
    json_t *pair;
    size_t i, copied = 0;
    json_array_foreach (pairs_of(entry), i, pair) {
        copied += selftest_is_copied(pair);
        json_object_set(pair, "stores_gb_per_s",
                        json_object_get(json_array_get(by_stores, i), "gb_per_s"));
    }
    if (copied || strcmp(text_at(entry, "outcome"), "passed") != 0)
        return;
    json_object_set_new(entry, "outcome", json_string("skipped"));
    json_object_set_new(entry, "reason", json_string("no GPU has a mapped link"));
    json_object_del(entry, "result");
}

static int run(const arguments_t *arguments)
{
    static selftest_t test;
    test.arguments = arguments;
    if (!succeeded(mgi_placement_read(&test.placement)))
        return EXIT_FAILED;
    if (readlink("/proc/self/exe", test.program, sizeof(test.program) - 1) < 0) {
        print_note("cannot find this program (%s); mount /proc", strerror(errno));
        return EXIT_FAILED;
    }
    test.info = ask(&test, "info --json");
    if (arguments->device != MGI_DEVICE_CPU)
        test.gpus = json_array_size(json_object_get(test.info, "gpus"));

    const bool leads = test.placement.rank == 0, as_json = has_option(arguments, OPTION_JSON);
    json_t *report = leads ? describe_host(&test) : NULL;
    bool passed = true;
    if (leads && !as_json)
        selftest_print_host(report);
    for (const check_t *check = checks; check < checks + sizeof(checks) / sizeof(*check); check++) {
        if (check->reach != ANY_JOB && test.placement.size > 1)
            continue;
        json_t *entry = run_check(&test, check);
        const bool failed = !entry || strcmp(text_at(entry, "outcome"), "failed") == 0;
        passed &= !failed;
        if (uses_copy_engine(check))
            compare_with_stores(entry, report);
        if (leads && !as_json)
            selftest_print_check(entry);
        else if (!leads && failed)
            print_note("rank %d, %s: %s\n%s", (int)test.placement.rank, check->name,
                       text_at(entry, "reason"), text_at(entry, "errors"));
        json_array_append_new(json_object_get(report, "checks"), entry);
    }
    json_object_set_new(report, "verified", json_boolean(passed));
    if (leads && as_json)
        passed &= print_json(json_incref(report));
    else if (leads)
        selftest_print_totals(report);
    json_decref(report);
    json_decref(test.info);
    return passed ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_selftest = {
    .name = "selftest",
    .summary = "Verify and time every path on this hardware, and print a report.",
    .details =
        "Alone, it checks this host's GPUs and each transport between processes. Under mpirun,\n"
        "srun or torchrun, it checks the paths among that job's ranks. Attach its output to a bug\n"
        "report: it names hosts and devices, and hides the token. Each check moves 256MiB, or on\n"
        "CPU endpoints 32MiB, unless --bytes is given.\n",
    .example = "mgi selftest > report.txt",
    .options = OPTION_BIT(OPTION_BYTES) | OPTION_BIT(OPTION_ENDPOINTS) | OPTION_BIT(OPTION_DEVICE),
    .run = run,
};
