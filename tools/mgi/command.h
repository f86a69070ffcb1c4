/* The commands of `mgi`, and their arguments. */
#ifndef MGI_TOOLS_COMMAND_H
#define MGI_TOOLS_COMMAND_H

#include <mgi/mgi.h>

#include <jansson.h>
#include <stdbool.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

typedef enum option_id {
    OPTION_KEY,
    OPTION_OUT,
    OPTION_QUERY,
    OPTION_DATA,
    OPTION_SCALE,
    OPTION_WRITE,
    OPTION_SEPARATOR,
    OPTION_HEADER,
    OPTION_NO_HEADER,
    OPTION_EMPTY_ROWS,
    OPTION_ANY_SIZE,
    OPTION_ROW_BYTES,
    OPTION_BYTES,
    OPTION_SKEW,
    OPTION_KEYS,
    OPTION_EXTENT,
    OPTION_OVERLAP,
    OPTION_API,
    OPTION_BROADCAST,
    OPTION_PATHS,
    OPTION_SCHEDULER,
    OPTION_ORDERED,
    OPTION_TOPOLOGY,
    OPTION_PLAN,
    OPTION_EMULATE,
    OPTION_TIMELINE,
    OPTION_SMS,
    OPTION_BLOCK_THREADS,
    OPTION_REPEAT,
    OPTION_ENDPOINTS,
    OPTION_DEVICE,
    OPTION_PATTERN,
    OPTION_DEMAND,
    OPTION_LOAD,
    OPTION_HOSTS,
    OPTION_PLANES,
    OPTION_DOMAIN_HOSTS,
    OPTION_RATE,
    OPTION_GPU_MODEL,
    OPTION_WITHOUT,
    OPTION_FLOWS,
    OPTION_SAVE,
    OPTION_DOT,
    OPTION_SVG,
    OPTION_PROCESSES,
    OPTION_ADDRESS,
    OPTION_PORT,
    OPTION_CONTROLLER,
    OPTION_MARKDOWN,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_COUNT
} option_id_t;

#define OPTION_BIT(id) (UINT64_C(1) << (id))

typedef struct option_text {
    const char *name;
    const char *value; /* The value's name in the help; NULL for a flag. */
    const char *help;
} option_text_t;

extern const option_text_t option_table[OPTION_COUNT];
extern const char option_letters[OPTION_COUNT];

/* The values of an option that may be given many times. */
typedef struct repeated {
    const char *values[256];
    size_t count;
} repeated_t;

typedef struct arguments {
    const char *operand;
    char **rest;                     /* A program and its arguments. */
    uint64_t given;                  /* A mask of OPTION_BIT. */
    const char *texts[OPTION_COUNT]; /* Each option's value, as it was given. */
    uint64_t key;
    char separator; /* 0 if it is not given. */
    uint64_t query;
    double scale;
    uint64_t keys;
    uint64_t extent;
    uint64_t row_bytes; /* 0 for records. */
    uint64_t bytes;
    uint64_t sms;
    uint64_t block_threads;
    uint64_t repeat;
    uint64_t endpoints;
    double skew;
    bool low_level;
    mgi_device_kind_t device;
    uint64_t hosts;
    uint64_t planes;
    uint64_t domain_hosts;
    uint64_t processes;
    uint64_t port;
    repeated_t rates;
    repeated_t without;
} arguments_t;

typedef struct command {
    const char *name;
    const char *operand; /* Its name in the usage line, in brackets if it is optional; or NULL. */
    const char *summary;
    const char *details;
    const char *example;
    uint64_t options;
    uint64_t required;
    bool takes_program; /* Everything after the options is a program to run. */
    bool has_no_result;
    int (*run)(const arguments_t *arguments);
} command_t;

extern const command_t command_info;
extern const command_t command_config;
extern const command_t command_shuffle;
extern const command_t command_bench;
extern const command_t command_selftest;
extern const command_t command_tpch;
extern const command_t command_topo;
extern const command_t command_plan;
extern const command_t command_run;
extern const command_t command_controller;
extern const command_t command_agent;
extern const command_t command_status;

static inline bool has_option(const arguments_t *arguments, option_id_t id)
{
    return arguments->given & OPTION_BIT(id);
}

static inline bool takes(const command_t *command, option_id_t id)
{
    return id == OPTION_HELP || (command->options & OPTION_BIT(id)) ||
           (id == OPTION_JSON && !command->takes_program && !command->has_no_result);
}

/* argv[0] is the command's name. Prints the error on failure. */
bool parse_arguments(const command_t *command, int argc, char **argv, arguments_t *arguments);
void print_help(const command_t *command);

/* The man page, in roff. `commands` ends with NULL. */
void print_manual(const command_t *const *commands);

/* Prints and releases `object`, which is NULL if building it failed. */
bool print_json(json_t *object);

/* Returns a JSON string, even for text that is not UTF-8. NULL becomes null. */
json_t *json_text(const char *text);

/* Return a member of an object, or "" or 0 if it is absent. */
const char *text_at(const json_t *object, const char *key);
double real_at(const json_t *object, const char *key);
long long number_at(const json_t *object, const char *key);

#endif
