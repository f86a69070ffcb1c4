/*
 * Parses text with Jansson, whose values take up to 80 times the memory of their text. So size and
 * nesting are checked as Jansson reads, and a file's arrays are parsed one item at a time.
 */
#include "base/json.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The largest plan has 2^20 endpoints, and a full frame of tables has fewer hops and paths. */
#define MAX_CONTAINERS (UINT32_C(3) << 19)

#define MAX_EXPLAINED_ITEMS (UINT32_C(1) << 22)

/* Tracks strings and brackets. Jansson checks the rest of the syntax. */
typedef struct scanner {
    uint64_t objects; /* A bit for each open bracket, innermost lowest: set for a brace. */
    size_t depth, containers, commas;
    bool in_string, is_escaped;
} scanner_t;

/* Returns false if the text is malformed here, or nested too deep. */
static inline bool scan_byte(scanner_t *scanner, char byte)
{
    if (scanner->in_string) {
        scanner->in_string = scanner->is_escaped || byte != '"';
        scanner->is_escaped = !scanner->is_escaped && byte == '\\';
        return byte != '\n';
    }
    if (byte == '{' || byte == '[') {
        scanner->objects = scanner->objects << 1 | (byte == '{');
        scanner->containers++;
        return ++scanner->depth <= MGI_MAX_JSON_DEPTH;
    }
    if (byte == '}' || byte == ']') {
        if (scanner->depth == 0 || (scanner->objects & 1) != (byte == '}'))
            return false;
        scanner->objects >>= 1;
        scanner->depth--;
    }
    scanner->in_string = byte == '"';
    scanner->commas += byte == ',';
    return true;
}

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && is_space(*at))
        at++;
    return at;
}

bool mgi_json_skip(const char **at, const char *end, size_t *count)
{
    scanner_t scanner = {0};
    const char *next = *at, *first = skip_spaces(*at + 1, end);
    size_t commas = 0;
    bool is_valid;
    do {
        commas += *next == ',' && scanner.depth == 1 && !scanner.in_string;
        is_valid = scan_byte(&scanner, *next++);
    } while (is_valid && scanner.depth && next < end);
    *at = next;
    *count = commas + (first + 1 < next);
    return is_valid && scanner.depth == 0;
}

typedef struct feed {
    const char *at, *end;
    size_t max_bytes, max_values, max_containers, flags;
    const char *origin; /* If set, each array is replaced by [its offset from here, its length]. */

    scanner_t scanner;
    size_t fed;
    char placeholder[48];
    size_t placeholder_at;
    const char *broken_array;
    bool is_too_large, may_lack_memory;
} feed_t;

static bool skip_array(feed_t *feed)
{
    const char *start = feed->at - 1;
    size_t count;
    feed->at = start;
    const bool is_valid = mgi_json_skip(&feed->at, feed->end, &count);
    const char *last = feed->at - 1;
    while (last > start && is_space(*--last))
        continue;
    /* A comma before the bracket would be counted as an item. */
    if (!is_valid || *last == ',') {
        feed->broken_array = start;
        return false;
    }
    snprintf(feed->placeholder, sizeof(feed->placeholder), "%td,%zu]", start - feed->origin, count);
    feed->placeholder_at = 0;
    return true;
}

/* Feeds one byte at a time, to see errno before Jansson clears it to parse a number. */
static size_t feed_byte(void *buffer, size_t room, void *context)
{
    feed_t *feed = context;
    scanner_t *scanner = &feed->scanner;
    char *byte = buffer;
    feed->may_lack_memory |= errno == ENOMEM;
    if (!room || (!feed->placeholder[feed->placeholder_at] && feed->at == feed->end))
        return 0;
    *byte =
        (char)(feed->placeholder[feed->placeholder_at] ? feed->placeholder[feed->placeholder_at++]
                                                       : *feed->at++);
    if (feed->origin && *byte == '[' && !scanner->in_string && !skip_array(feed))
        return 0;
    scan_byte(scanner, *byte);
    feed->is_too_large = scanner->depth > MGI_MAX_JSON_DEPTH || ++feed->fed > feed->max_bytes ||
                         scanner->containers > feed->max_containers ||
                         scanner->containers + scanner->commas > feed->max_values;
    return !feed->is_too_large;
}

static mgi_status_t fail_at(const mgi_json_file_t *file, const char *at, const char *cause)
{
    const char *line = file->text;
    size_t number = file->first_line;
    for (const char *end; (end = memchr(line, '\n', (size_t)(at - line))); line = end + 1)
        number++;
    return mgi_fail(MGI_ERR_INVALID, "line %zu, column %td: %s", number, at - line + 1, cause);
}

static mgi_status_t report_error(const mgi_json_file_t *file, const feed_t *feed,
                                 const json_error_t *error)
{
    const bool is_cut = json_error_code(error) == json_error_premature_end_of_input;
    if (feed->scanner.depth > MGI_MAX_JSON_DEPTH)
        mgi_set_error("JSON is nested at most %d deep", MGI_MAX_JSON_DEPTH);
    else if (feed->scanner.containers > feed->max_containers)
        mgi_set_error("a message has at most %zu objects and arrays", feed->max_containers);
    else if (feed->is_too_large)
        mgi_set_error("an item has at most %zu values and %zu MiB; is it the right file?",
                      feed->max_values, feed->max_bytes >> 20);
    else
        mgi_set_error("%s%s", error->text, is_cut ? "; is the file truncated?" : "");
    return fail_at(file, feed->at - (feed->at > file->text), mgi_last_error());
}

static mgi_status_t load(const mgi_json_file_t *file, feed_t *feed, json_t **out)
{
    const size_t flags = feed->flags | JSON_REJECT_DUPLICATES;
    feed_t second = *feed;
    json_error_t error;
    errno = 0;
    *out = json_load_callback(feed_byte, feed, flags, &error);
    feed->may_lack_memory |= errno == ENOMEM;

    /*
     * Out of memory, Jansson reports a syntax error or silently drops a character. But malloc() may
     * also set errno on success, so a suspect value is accepted if a second parse agrees.
     */
    json_t *again = *out && feed->may_lack_memory
                        ? json_load_callback(feed_byte, &second, flags, NULL)
                        : json_incref(*out);
    if (!json_equal(*out, again) || feed->is_too_large || feed->broken_array) {
        json_decref(*out);
        *out = NULL;
    }
    json_decref(again);
    if (!*out && feed->may_lack_memory)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory to read %td bytes of JSON",
                        file->end - file->text);
    if (!*out)
        return report_error(file, feed, &error);

    /* Jansson reads past a number to find its end. */
    feed->at -= feed->fed - (size_t)error.position;
    return MGI_OK;
}

static mgi_json_file_t file_of(const char *text, size_t bytes, size_t first_line)
{
    const size_t mark = bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return (mgi_json_file_t){text + mark, text + bytes, first_line, NULL};
}

mgi_status_t mgi_json_parse(const char *text, size_t bytes, size_t first_line, size_t *used,
                            json_t **out)
{
    const mgi_json_file_t file = file_of(text, bytes, first_line);
    feed_t feed = {.at = file.text,
                   .end = file.end,
                   .max_bytes = SIZE_MAX,
                   .max_values = SIZE_MAX,
                   .max_containers = MAX_CONTAINERS,
                   .flags = used ? JSON_DISABLE_EOF_CHECK : 0};
    MGI_TRY(load(&file, &feed, out));
    if (used)
        *used = (size_t)(feed.at - text);
    return MGI_OK;
}

static feed_t feed_item(const mgi_json_file_t *file, const char *at, size_t flags)
{
    return (feed_t){.at = at,
                    .end = file->end,
                    .max_bytes = MGI_MAX_JSON_ITEM_BYTES,
                    .max_values = MGI_MAX_JSON_ITEM_VALUES,
                    .max_containers = SIZE_MAX,
                    .flags = flags};
}

/* Parses the item after the bracket or comma at `*at`, and advances to the next delimiter. */
static mgi_status_t next_item(const mgi_json_file_t *file, const char **at, json_t **item)
{
    feed_t feed = feed_item(file, *at + 1, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK);
    MGI_TRY(load(file, &feed, item));
    *at = skip_spaces(feed.at, file->end);
    if (*at < file->end && (**at == ',' || **at == ']'))
        return MGI_OK;
    json_decref(*item);
    return fail_at(file, *at,
                   *at < file->end ? "',' or ']' expected"
                                   : "the text ends inside an array; is the file truncated?");
}

/* A missing bracket or quote is detected only later, so parse the items to locate it. */
static mgi_status_t report_array_error(const mgi_json_file_t *file, const char *at,
                                       const char *stop)
{
    size_t count;
    for (size_t i = 0; i < MAX_EXPLAINED_ITEMS && *at != ']'; i++) {
        /* An item whose brackets match is not the cause, and there may be millions. */
        const char *end = skip_spaces(at + 1, stop);
        if (end < stop && (*end == '{' || *end == '[') && mgi_json_skip(&end, stop, &count) &&
            end < stop && *end == ',') {
            at = end;
            continue;
        }
        json_t *item;
        MGI_TRY(next_item(file, &at, &item));
        json_decref(item);
    }
    return fail_at(file, stop - 1, "the array is damaged, truncated or nested too deep");
}

static const char *skip_comments(const char *at, const char *end)
{
    while ((at = skip_spaces(at, end)) < end && (*at == '`' || *at == '#' || *at == '/')) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        at = line_end ? line_end : end;
    }
    return at;
}

mgi_status_t mgi_json_open(mgi_json_file_t *file, const char *text, size_t bytes, size_t first_line,
                           size_t *used)
{
    *file = file_of(text, bytes, first_line);
    feed_t feed = feed_item(file, skip_comments(file->text, file->end), JSON_DISABLE_EOF_CHECK);
    if (feed.at == file->end)
        return fail_at(file, feed.at, "the file is empty");
    feed.origin = file->text;
    const mgi_status_t status = load(file, &feed, &file->root);
    if (status == MGI_ERR_INVALID && feed.broken_array)
        return report_array_error(file, feed.broken_array, feed.at);
    MGI_TRY(status);
    const char *rest = skip_comments(feed.at, file->end);
    if (used)
        *used = (size_t)(feed.at - text);
    if (used || rest == file->end)
        return MGI_OK;
    json_decref(file->root);
    return fail_at(file, rest, "more text follows the JSON; keep one value in a file");
}

size_t mgi_json_length(const mgi_json_file_t *file, const json_t *array)
{
    return file ? (size_t)json_integer_value(json_array_get(array, 1)) : json_array_size(array);
}

mgi_status_t mgi_json_each(const mgi_json_file_t *file, const json_t *array,
                           mgi_json_visit_t *visit, void *context)
{
    const size_t count = mgi_json_length(file, array);
    const char *at = file ? file->text + json_integer_value(json_array_get(array, 0)) : NULL;
    for (size_t i = 0; i < count; i++) {
        json_t *item = file ? NULL : json_incref(json_array_get(array, i));
        if (file)
            MGI_TRY(next_item(file, &at, &item));
        const mgi_status_t status = visit(context, i, item);
        json_decref(item);
        MGI_TRY(status);
    }
    return MGI_OK;
}
