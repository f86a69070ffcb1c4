#include "command.h"

#include "work/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool print_json(json_t *object)
{
    if (!object)
        return print_failure("there is no memory for the JSON output");
    json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(object);
    return true;
}

json_t *json_text(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    char *plain = string || !text ? NULL : strdup(text);
    if (!plain)
        return string;
    for (char *at = plain; *at; at++) {
        if (*at & 0x80)
            *at = '?';
    }
    string = json_string(plain);
    free(plain);
    return string;
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
