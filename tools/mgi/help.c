/* A command's help, and the man page, both from the tables that the parser uses. */
#include "command.h"

#include "base/settings.h"

#include <stdio.h>

void print_help(const command_t *command)
{
    printf("Usage: mgi %s%s%s%s\n\n%s\n%s\nOptions:\n", command->name, command->operand ? " " : "",
           command->operand ? command->operand : "", command->takes_program ? "" : " [options]",
           command->summary, command->details);
    for (option_id_t id = 0; id < OPTION_COUNT; id++) {
        if (!takes(command, id))
            continue;
        int width = printf(option_letters[id] ? "  -%c, " : "  ", option_letters[id]);
        width += printf("--%s %s", option_table[id].name,
                        option_table[id].value ? option_table[id].value : "");
        printf("%*s%s%s\n", width < 22 ? 22 - width : 2, "", option_table[id].help,
               command->required & OPTION_BIT(id) ? " (required)" : "");
    }
    printf("\nExample:\n  %s\n", command->example);
}

/* Prints whole lines, escaped so that roff does not read them as requests. */
static void print_roff(const char *text)
{
    bool starts_line = true;
    for (; *text; starts_line = *text++ == '\n') {
        if (starts_line)
            fputs("\\&", stdout);
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*text);
    }
    if (!starts_line)
        putchar('\n');
}

static void print_item(const char *heading, const char *text)
{
    fputs(".TP\n.B\n", stdout);
    print_roff(heading);
    print_roff(text);
}

static void print_section(const command_t *command)
{
    char heading[80];
    snprintf(heading, sizeof(heading), "mgi %s %s", command->name,
             command->operand ? command->operand : "");
    puts(".SS");
    print_roff(heading);
    print_roff(command->summary);
    puts(".nf");
    print_roff(command->details);
    puts(".fi");
    for (option_id_t id = 0; id < OPTION_HELP; id++) {
        const option_text_t *option = &option_table[id];
        const int at = option_letters[id] ? sprintf(heading, "-%c, ", option_letters[id]) : 0;
        snprintf(heading + at, sizeof(heading) - (size_t)at, "--%s %s", option->name,
                 option->value ? option->value : "");
        if (takes(command, id))
            print_item(heading, option->help);
    }
    print_item("Example", command->example);
}

void print_manual(const command_t *const *commands)
{
    printf(".TH MGI 1 \"\" \"MGI %s\"\n.ad l\n.SH NAME\nmgi \\- move rows between GPUs\n"
           ".SH SYNOPSIS\n.B mgi\n.I command\n.RI [ options ]\n.SH DESCRIPTION\n"
           "Results go to standard output; progress and errors go to standard error.\n"
           ".SH COMMANDS\n",
           mgi_version());
    for (; *commands; commands++)
        print_section(*commands);
    puts(".SH ENVIRONMENT");
    for (int i = 0; i < MGI_SETTING_COUNT; i++)
        print_item(mgi_setting_table[i].name, mgi_setting_table[i].help);
    puts(".SH EXIT STATUS\n0 for done, 1 for failed and 2 for bad usage.");
}
