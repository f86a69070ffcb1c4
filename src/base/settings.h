/* The MGI_* variables. One table feeds the parser, `mgi config` and docs/settings.md. */
#ifndef MGI_BASE_SETTINGS_H
#define MGI_BASE_SETTINGS_H

#include <mgi/mgi.h>

#include <stdbool.h>

typedef enum mgi_setting_id {
    MGI_SETTING_LOG,
    MGI_SETTING_BUDGET_BYTES,
    MGI_SETTING_LANES,
    MGI_SETTING_SLOT_BYTES,
    MGI_SETTING_SLOT_COUNT,
    MGI_SETTING_TIMEOUT_MS,
    MGI_SETTING_STALL_MS,
    MGI_SETTING_STOP_MS,
    MGI_SETTING_TRANSPORTS,
    MGI_SETTING_LEGACY_IPC,
    MGI_SETTING_SIMD,
    MGI_SETTING_HOST,
    MGI_SETTING_TOPO_FILE,
    MGI_SETTING_GPU_MODEL,
    MGI_SETTING_NETWORK_IFACES,
    MGI_SETTING_GDR_FORCE,
    MGI_SETTING_XPI_GB_PER_S,
    MGI_SETTING_JOB,
    MGI_SETTING_RANK,
    MGI_SETTING_JOB_SIZE,
    MGI_SETTING_RUN_ID,
    MGI_SETTING_ROOT,
    MGI_SETTING_CONTROLLER,
    MGI_SETTING_TOKEN,
    MGI_SETTING_TOKEN_FILE,
    MGI_SETTING_ENCRYPT,
    MGI_SETTING_JOIN_MS,
    MGI_SETTING_HEARTBEAT_MS,
    MGI_SETTING_STREAMS,
    MGI_SETTING_PATHS,
    MGI_SETTING_SCHEDULER,
    MGI_SETTING_ORDERED,
    MGI_SETTING_COPY_ENGINE,
    MGI_SETTING_PLAN_FILE,
    MGI_SETTING_RELAY_SMS,
    MGI_SETTING_NIC_DIRECT,
    MGI_SETTING_SILENCE_MS,
    MGI_SETTING_EMULATE,
    MGI_SETTING_TIMELINE,
    MGI_SETTING_OPERATOR_BYTES,
    MGI_SETTING_SMALL_ROWS,
    MGI_SETTING_SPILL_HOST_BYTES,
    MGI_SETTING_SPILL_DIR,
    MGI_SETTING_EAGER_BYTES,
    MGI_SETTING_EAGER_BUFFER_BYTES,
    MGI_SETTING_HYBRID_BYTES,
    MGI_SETTING_HYBRID_COPIES,
    MGI_SETTING_ATTACH,
    MGI_SETTING_PUT_AND_GET,
    MGI_SETTING_AM_CREDITS,
    MGI_SETTING_AM_RESIDENT,
    MGI_SETTING_COUNT
} mgi_setting_id_t;

typedef enum mgi_setting_type {
    MGI_SETTING_NUMBER,   /* Also "auto", read as 0, where that is the default. */
    MGI_SETTING_SIZE,     /* A number with an optional unit. */
    MGI_SETTING_DURATION, /* Milliseconds, or "forever". */
    MGI_SETTING_CHOICE,   /* Read as the choice's position. */
    MGI_SETTING_SET,      /* Choices joined by commas, read as a mask of positions. */
    MGI_SETTING_TEXT      /* Has no value: use mgi_setting_text(). */
} mgi_setting_type_t;

typedef struct mgi_setting {
    const char *name;
    mgi_setting_type_t type;
    const char *default_text;
    uint64_t lowest;
    uint64_t highest;
    const char *choices; /* Joined by commas. */
    const char *help;
} mgi_setting_t;

extern const mgi_setting_t mgi_setting_table[MGI_SETTING_COUNT];

typedef struct mgi_settings {
    uint64_t values[MGI_SETTING_COUNT];
} mgi_settings_t;

/* Also sets the log's level, and warns once of each MGI_ variable that is not a setting. */
mgi_status_t mgi_settings_read(mgi_settings_t *settings);

/* The variable's text, or NULL if it is unset or empty. */
const char *mgi_setting_text(const mgi_setting_t *setting);

/* Selects `option` unless it is zero, else the setting. Checks it against the setting's limits. */
mgi_status_t mgi_setting_choose(const mgi_settings_t *settings, mgi_setting_id_t id,
                                const char *option_name, uint64_t option, uint64_t *value);

/* Accepts only digits. */
bool mgi_parse_number(const char *text, uint64_t *value);

/* A decimal number, whatever the locale. With `rest`, other text may follow it. */
bool mgi_parse_real(const char *text, double *value, const char **rest);

/* Digits, then B, KiB, MiB, GiB, TiB or nothing. */
bool mgi_parse_size(const char *text, uint64_t *value);

#endif
