#include "command.h"

#include "base/settings.h"
#include "work/print.h"

#include <inttypes.h>
#include <stdio.h>

#define EACH_SETTING(setting)                                                                      \
    for (const mgi_setting_t *(setting) = mgi_setting_table;                                       \
         (setting) < mgi_setting_table + MGI_SETTING_COUNT; (setting)++)

static const char *value_of(const mgi_setting_t *setting)
{
    const char *text = mgi_setting_text(setting);
    if (text && setting == &mgi_setting_table[MGI_SETTING_TOKEN])
        return "(hidden)";
    return text ? text : setting->default_text;
}

static void print_allowed(const mgi_setting_t *setting)
{
    if (setting->choices) {
        printf("%s of `%s`", setting->type == MGI_SETTING_SET ? "some" : "one", setting->choices);
        return;
    }
    printf("%s", setting->type == MGI_SETTING_SIZE       ? "a size"
                 : setting->type == MGI_SETTING_DURATION ? "milliseconds, or `forever`"
                 : setting->type == MGI_SETTING_TEXT     ? "text"
                                                         : "a number");
    if (setting->highest && setting->highest != UINT64_MAX)
        printf(" from %" PRIu64 " to %" PRIu64, setting->lowest, setting->highest);
}

static void print_markdown(void)
{
    puts("| Variable | Default | Values | Meaning |\n|---|---|---|---|");
    EACH_SETTING (setting) {
        const char *quote = *setting->default_text ? "`" : "";
        printf("| `%s` | %s%s%s | ", setting->name, quote, setting->default_text, quote);
        print_allowed(setting);
        printf(" | %s |\n", setting->help);
    }
}

static void print_text(void)
{
    EACH_SETTING (setting) {
        printf("%s# %s\n# Default: %s. Values: ", setting == mgi_setting_table ? "" : "\n",
               setting->help, *setting->default_text ? setting->default_text : "unset");
        print_allowed(setting);
        printf(".\n%s=%s\n", setting->name, value_of(setting));
    }
}

static json_t *describe(void)
{
    json_t *list = json_array();
    EACH_SETTING (setting)
        json_array_append_new(
            list, json_pack("{s:s, s:o, s:s, s:b, s:s}", "name", setting->name, "value",
                            json_text(value_of(setting)), "default", setting->default_text, "set",
                            mgi_setting_text(setting) != NULL, "help", setting->help));
    return json_pack("{s:o}", "settings", list);
}

static int run(const arguments_t *arguments)
{
    bool ok = true;
    if (has_option(arguments, OPTION_JSON))
        ok = print_json(describe());
    else if (has_option(arguments, OPTION_MARKDOWN))
        print_markdown();
    else
        print_text();

    fflush(stdout);
    mgi_settings_t settings;
    return succeeded(mgi_settings_read(&settings)) && ok ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_config = {
    .name = "config",
    .summary = "Print every setting, with its value here.",
    .details = "Fails on a bad value, and warns of an MGI_ variable that is not a setting.\n",
    .example = "MGI_BUDGET_BYTES=64MiB mgi config",
    .options = OPTION_BIT(OPTION_MARKDOWN),
    .run = run,
};
