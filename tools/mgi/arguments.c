/* One table of options feeds the parser and every command's help. */
#include "command.h"

#include "base/settings.h"
#include "work/backend.h"
#include "work/print.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Keeps sums of sizes far from overflowing. */
#define MAX_BYTES (UINT64_C(1) << 50)

/* getopt_long() returns an option's id plus this, to avoid the codes of short options. */
#define FIRST_CODE 256

const option_text_t option_table[OPTION_COUNT] = {
    [OPTION_KEY] = {"key", "N", "the field to route by, counted from 1"},
    [OPTION_OUT] = {"out", "DIR", "write DIR/part-<endpoint>.tbl; without it, only count"},
    [OPTION_QUERY] = {"query", "N", "3, 5, 10, 12, 14 or 19"},
    [OPTION_DATA] = {"data", "DIR", "read DIR/<table>.tbl, or its shards <table>.tbl.1, .2, ..."},
    [OPTION_SCALE] = {"scale", "SF", "instead, generate the tables; 1 makes 6 million line items"},
    [OPTION_WRITE] = {"out", "DIR", "with --scale and no query, write the tables there"},
    [OPTION_SEPARATOR] = {"separator", "CHAR",
                          "between fields, or tab (default: as the rows show)"},
    [OPTION_HEADER] = {"header", NULL, "the first line names the columns; start each part with it"},
    [OPTION_NO_HEADER] = {"no-header", NULL, "the first line is a row, whatever it looks like"},
    [OPTION_EMPTY_ROWS] = {"empty-rows", "WHAT", "keep or skip rows whose fields are all empty"},
    [OPTION_ANY_SIZE] = {"any-size", NULL, "take shards that do not add up to TPC-H's sizes"},
    [OPTION_ROW_BYTES] = {"row-bytes", "B",
                          "4 to 4096, or variable (default: 16); or a message's or site's size"},
    [OPTION_BYTES] = {"bytes", "TOTAL", "summed over senders (default: 1GiB; on CPU 256MiB)"},
    [OPTION_SKEW] = {"skew", "S", "Zipf exponent of the keys, 0 to 10 (default: 0, uniform)"},
    [OPTION_KEYS] = {"keys", "N", "distinct, for the operators (default: a tenth of the rows)"},
    [OPTION_EXTENT] = {"extent", "N", "sites along each side, in halo (default: 32; on CPU 16)"},
    [OPTION_OVERLAP] = {"overlap", NULL, "in halo, also time how much of an update work can hide"},
    [OPTION_API] = {"api", "LEVEL", "simple or low (default: simple)"},
    [OPTION_BROADCAST] = {"broadcast", NULL, "in one-to-many, send every row to all"},
    [OPTION_PATHS] = {"paths", "KINDS", "some of direct, relay, bounce and rails (default: all)"},
    [OPTION_SCHEDULER] = {"scheduler", "NAME",
                          "adaptive, weighted or least-loaded (default: adaptive)"},
    [OPTION_ORDERED] = {"ordered", NULL, "keep each lane on one path"},
    [OPTION_TOPOLOGY] = {"topology", "FILE", "endpoint i stands for its GPU i"},
    [OPTION_PLAN] = {"plan", "PLAN", "run a plan that was saved"},
    [OPTION_EMULATE] = {"emulate", "N", "pace the topology's links at their rates divided by N"},
    [OPTION_TIMELINE] = {"timeline", "FILE", "write a timeline for Perfetto"},
    [OPTION_SMS] = {"sms", "N", "SMs' worth of blocks for each GPU endpoint (default: all)"},
    [OPTION_BLOCK_THREADS] = {"block-threads", "N", "a multiple of 32 (default: 256)"},
    [OPTION_REPEAT] = {"repeat", "N", "timed runs, after one to warm up (default: 5)"},
    [OPTION_ENDPOINTS] = {"endpoints", "N",
                          "in each process, 1 to 64 (default: 1; if alone, one a GPU or 4)"},
    [OPTION_DEVICE] = {"device", "KIND", "auto, cpu or cuda (default: auto)"},
    [OPTION_PATTERN] = {"pattern", "P", "all-to-all, pair:S,D, one-to-all:S or all-to-one:D"},
    [OPTION_DEMAND] = {"demand", "FILE",
                       "instead, a JSON matrix of what each endpoint sends to each"},
    [OPTION_LOAD] = {"load", "PLAN", "instead, check and show a plan that was saved"},
    [OPTION_HOSTS] = {"hosts", "N", "repeat the host N times, on one network"},
    [OPTION_PLANES] = {"planes", "K", "on K networks instead: NIC i joins network i modulo K"},
    [OPTION_DOMAIN_HOSTS] = {"domain-hosts", "D", "let every D of them share their NVSwitch"},
    [OPTION_RATE] = {"rate", "EDGES=GB/s", "replace rates (for NVLink, of one link); repeatable"},
    [OPTION_GPU_MODEL] = {"gpu", "CARD",
                          "the GPUs' card, such as H100, where the file does not say"},
    [OPTION_WITHOUT] = {"without", "EDGES", "plan as if these had failed; repeatable"},
    [OPTION_FLOWS] = {"flows", NULL, "list every path"},
    [OPTION_SAVE] = {"out", "PLAN", "save the plan, with its topology and tables"},
    [OPTION_DOT] = {"dot", NULL, "print the graph for Graphviz"},
    [OPTION_SVG] = {"svg", "OUT", "draw it, with Graphviz's dot"},
    [OPTION_PROCESSES] = {"processes", "N", "how many to start"},
    [OPTION_ADDRESS] = {"address", "ADDRESS", "where to listen (default: 127.0.0.1)"},
    [OPTION_PORT] = {"port", "PORT", "0 picks a free one (default: 20000)"},
    [OPTION_CONTROLLER] = {"controller", "ADDRESS[:PORT]",
                           "default: MGI_CONTROLLER, or 127.0.0.1:20000"},
    [OPTION_MARKDOWN] = {"markdown", NULL, "print the reference table of docs/settings.md"},
    [OPTION_JSON] = {"json", NULL, "print one JSON object"},
    [OPTION_HELP] = {"help", NULL, "print this"},
};

const char option_letters[OPTION_COUNT] = {[OPTION_PROCESSES] = 'n',
                                           [OPTION_ADDRESS] = 'a',
                                           [OPTION_PORT] = 'p',
                                           [OPTION_CONTROLLER] = 'c',
                                           [OPTION_HELP] = 'h'};

/* Options that set an MGI_* variable. */
static const char *const setting_names[OPTION_COUNT] = {
    [OPTION_PATHS] = "MGI_PATHS",       [OPTION_SCHEDULER] = "MGI_SCHEDULER",
    [OPTION_ORDERED] = "MGI_ORDERED",   [OPTION_TOPOLOGY] = "MGI_TOPO_FILE",
    [OPTION_PLAN] = "MGI_PLAN_FILE",    [OPTION_EMULATE] = "MGI_EMULATE",
    [OPTION_TIMELINE] = "MGI_TIMELINE", [OPTION_GPU_MODEL] = "MGI_GPU_MODEL"};

static bool refuse(option_id_t id, const char *text, const char *expected)
{
    return print_failure("--%s is '%s'; it must be %s", option_table[id].name, text, expected);
}

static bool read_number(option_id_t id, const char *text, uint64_t lowest, uint64_t highest,
                        uint64_t *value)
{
    if (mgi_parse_number(text, value) && *value >= lowest && *value <= highest)
        return true;
    char expected[80];
    snprintf(expected, sizeof(expected), "a whole number from %" PRIu64 " to %" PRIu64, lowest,
             highest);
    return refuse(id, text, expected);
}

static bool read_row_bytes(const char *text, uint64_t *bytes)
{
    *bytes = 0;
    return strcmp(text, "variable") == 0 || (mgi_parse_size(text, bytes) && *bytes <= MAX_BYTES) ||
           refuse(OPTION_ROW_BYTES, text, "4 to 4096, or variable; or for a message any size");
}

static bool read_real(option_id_t id, const char *text, double lowest, double highest,
                      double *value)
{
    char *end, expected[80];
    *value = strtod(text, &end);
    snprintf(expected, sizeof(expected), "a number from %g to %g", lowest, highest);
    return (end != text && *end == '\0' && *value >= lowest && *value <= highest) ||
           refuse(id, text, expected);
}

static bool read_device(const char *text, mgi_device_kind_t *device)
{
    static const char *const names[] = {
        [MGI_DEVICE_AUTO] = "auto", [MGI_DEVICE_CPU] = "cpu", [MGI_DEVICE_CUDA] = "cuda"};
    for (*device = MGI_DEVICE_AUTO; *device <= MGI_DEVICE_CUDA; ++*device) {
        if (strcmp(text, names[*device]) == 0)
            return true;
    }
    return refuse(OPTION_DEVICE, text, "auto, cpu or cuda");
}

static bool read_separator(const char *text, char *separator)
{
    const bool is_tab = strcmp(text, "tab") == 0 || strcmp(text, "\\t") == 0;
    *separator = (char)(is_tab ? '\t' : *text);
    return is_tab || (strlen(text) == 1 && isascii(*text) && !strchr("\"\r\n", *text)) ||
           refuse(OPTION_SEPARATOR, text,
                  "tab, or one ASCII character that is no quote or newline");
}

static bool read_repeated(option_id_t id, const char *text, repeated_t *list)
{
    if (list->count == sizeof(list->values) / sizeof(list->values[0]))
        return print_failure("--%s may be given at most %zu times", option_table[id].name,
                             list->count);
    list->values[list->count++] = text;
    return true;
}

/* An error in a different setting is not this option's fault, and is reported later. */
static bool apply_setting(option_id_t id, const char *text)
{
    const char *name = setting_names[id];
    mgi_settings_t settings;
    setenv(name, text, 1);
    return mgi_settings_read(&settings) == MGI_OK ||
           strncmp(mgi_last_error(), name, strlen(name)) != 0 ||
           print_failure("--%s%s", option_table[id].name, mgi_last_error() + strlen(name));
}

static bool read_option(option_id_t id, const char *text, arguments_t *arguments)
{
    arguments->given |= OPTION_BIT(id);
    arguments->texts[id] = text;
    if (setting_names[id] && !apply_setting(id, text))
        return false;
    switch (id) {
    case OPTION_KEY:
        return read_number(id, text, 1, LONGEST_LINE, &arguments->key);
    case OPTION_OUT:
        return *text || refuse(id, text, "a folder");
    case OPTION_SEPARATOR:
        return read_separator(text, &arguments->separator);
    case OPTION_EMPTY_ROWS:
        return strcmp(text, "keep") == 0 || strcmp(text, "skip") == 0 ||
               refuse(id, text, "keep or skip");
    case OPTION_ROW_BYTES:
        return read_row_bytes(text, &arguments->row_bytes);
    case OPTION_BYTES:
        return (mgi_parse_size(text, &arguments->bytes) && arguments->bytes <= MAX_BYTES) ||
               refuse(id, text, "a size such as 4096, 512MiB or 8GiB, up to 1024TiB");
    case OPTION_SKEW:
        return read_real(id, text, 0, 10, &arguments->skew);
    case OPTION_SCALE:
        return read_real(id, text, 0.001, 100000, &arguments->scale);
    case OPTION_QUERY:
        return read_number(id, text, 1, 22, &arguments->query);
    case OPTION_EXTENT:
        return read_number(id, text, 1, 1024, &arguments->extent);
    case OPTION_KEYS:
        return read_number(id, text, 1, MAX_BYTES, &arguments->keys);
    case OPTION_API:
        arguments->low_level = strcmp(text, "low") == 0;
        return arguments->low_level || strcmp(text, "simple") == 0 ||
               refuse(id, text, "simple or low");
    case OPTION_SMS:
        return read_number(id, text, 1, UINT16_MAX, &arguments->sms);
    case OPTION_BLOCK_THREADS:
        return read_number(id, text, 32, 1024, &arguments->block_threads) &&
               (arguments->block_threads % 32 == 0 || refuse(id, text, "a multiple of 32"));
    case OPTION_REPEAT:
        return read_number(id, text, 1, 1000000, &arguments->repeat);
    case OPTION_ENDPOINTS:
        return read_number(id, text, 1, MAX_ENDPOINTS, &arguments->endpoints);
    case OPTION_DEVICE:
        return read_device(text, &arguments->device);
    case OPTION_HOSTS:
        return read_number(id, text, 1, 1000000, &arguments->hosts);
    case OPTION_DOMAIN_HOSTS:
        return read_number(id, text, 1, 1000000, &arguments->domain_hosts);
    case OPTION_PLANES:
        return read_number(id, text, 1, 1024, &arguments->planes);
    case OPTION_PROCESSES:
        return read_number(id, text, 1, MGI_MAX_ENDPOINTS, &arguments->processes);
    case OPTION_PORT:
        return read_number(id, text, 0, UINT16_MAX, &arguments->port);
    case OPTION_RATE:
        return read_repeated(id, text, &arguments->rates);
    case OPTION_WITHOUT:
        return read_repeated(id, text, &arguments->without);
    default:
        return !text || *text || refuse(id, text, "a value that is not empty");
    }
}

static bool read_options(const command_t *command, int argc, char **argv, arguments_t *arguments)
{
    struct option accepted[OPTION_COUNT + 1] = {{0}};
    char shorts[2 * OPTION_COUNT + 3] = "+:";
    size_t count = 0;
    for (option_id_t id = 0; id < OPTION_COUNT; id++) {
        if (takes(command, id) && option_letters[id])
            snprintf(strchr(shorts, '\0'), 3, "%c%s", option_letters[id],
                     option_table[id].value ? ":" : "");
        if (takes(command, id))
            accepted[count++] = (struct option){
                option_table[id].name, option_table[id].value ? required_argument : no_argument,
                NULL, FIRST_CODE + (int)id};
    }

    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, shorts + !command->takes_program, accepted,
                                       NULL)) != -1;) {
        if (code == ':')
            return print_failure("%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_CODE)
            return print_failure("%s has no option -%c", command->name, optopt);
        if (code == '?')
            return print_failure("%s has no option %s", command->name, argv[optind - 1]);
        const ptrdiff_t id =
            code < FIRST_CODE
                ? (const char *)memchr(option_letters, code, OPTION_COUNT) - option_letters
                : code - FIRST_CODE;
        if (!read_option((option_id_t)id, optarg ? optarg : "on", arguments))
            return false;
    }
    return true;
}

static bool is_same_file(const char *path, const char *other_path)
{
    struct stat one, other;
    return path && other_path && stat(path, &one) == 0 && stat(other_path, &other) == 0 &&
           S_ISREG(one.st_mode) && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* A plan may be saved over the one that was loaded, since that loses nothing. */
static bool check_no_overwrite(const arguments_t *arguments, option_id_t output)
{
    const char *const *texts = arguments->texts;
    const char *const inputs[] = {output == OPTION_TIMELINE ? NULL : arguments->operand,
                                  texts[OPTION_DEMAND], texts[OPTION_TOPOLOGY], texts[OPTION_PLAN],
                                  output == OPTION_SAVE ? NULL : texts[OPTION_LOAD]};
    for (size_t i = 0; i < sizeof(inputs) / sizeof(inputs[0]); i++) {
        if (is_same_file(texts[output], inputs[i]))
            return print_failure(
                "--%s would replace %s, which this command reads; name another file",
                option_table[output].name, inputs[i]);
    }
    return true;
}

bool parse_arguments(const command_t *command, int argc, char **argv, arguments_t *arguments)
{
    *arguments = (arguments_t){.row_bytes = 16, .repeat = 5};
    if (!read_options(command, argc, argv, arguments))
        return false;
    if (has_option(arguments, OPTION_HELP))
        return true;

    if (command->operand && *command->operand != '[' && optind == argc)
        return print_failure("%s needs %s", command->name, command->operand);
    arguments->rest = argv + optind;
    if (command->takes_program)
        optind = argc;
    if (command->operand && optind < argc)
        arguments->operand = argv[optind++];
    if (optind < argc)
        return print_failure("%s does not expect '%s'", command->name, argv[optind]);
    for (option_id_t id = 0; id < OPTION_COUNT; id++) {
        if ((command->required & OPTION_BIT(id)) && !has_option(arguments, id))
            return print_failure("%s needs --%s %s", command->name, option_table[id].name,
                                 option_table[id].value);
    }
    return check_no_overwrite(arguments, OPTION_SAVE) &&
           check_no_overwrite(arguments, OPTION_SVG) &&
           check_no_overwrite(arguments, OPTION_TIMELINE);
}
