/* Detects the format, and finds the document in pasted text, such as below a prompt. */
#include "topo/gpudirect.h"
#include "topo/graph_json.h"
#include "topo/readers.h"

#include <string.h>

#define MAX_TEXT_BYTES (UINT32_C(16) << 20)

/* The largest graph, as MGI writes it. */
#define MAX_OWN_BYTES (UINT32_C(1) << 30)

typedef enum syntax { NO_DOCUMENT, JSON, XML } syntax_t;

typedef struct document {
    syntax_t syntax;
    const char *at;
    size_t line;
} document_t;

typedef struct cursor {
    const char *at, *end;
    size_t line;
    const char *json_from, *xml_from; /* Text before these is inside another document. */
    const char *comments_end;         /* A comment that begins after this is never closed. */
    document_t fallback;              /* The first document that is probably not a topology. */
} cursor_t;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

uint32_t mgi_topology_limit(const char *head, size_t bytes)
{
    static const char own[] = "{\"format\": \"mgi-topology\",\n";
    if (bytes >= strlen(own) && memcmp(head, own, strlen(own)) == 0)
        return MAX_OWN_BYTES;
    return memchr(head, '{', bytes) ? MGI_MAX_JSON_FILE_BYTES : MAX_TEXT_BYTES;
}

static void advance(cursor_t *cursor, const char *to)
{
    for (const char *at = cursor->at; (at = memchr(at, '\n', (size_t)(to - at))); at++)
        cursor->line++;
    cursor->at = to;
}

/* Returns what follows the next `mark`, or the end of the text. */
static const char *after(const cursor_t *cursor, const char *at, const char *mark)
{
    const char *found = memmem(at, (size_t)(cursor->end - at), mark, strlen(mark));
    return found ? found + strlen(mark) : cursor->end;
}

/* Skips white space, byte-order marks, comments and declarations before an XML element. */
static const char *skip_prolog(const cursor_t *cursor, const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n");
        if (starts_with(at, "\xef\xbb\xbf"))
            at += 3;
        else if (starts_with(at, "<!--") && at + 4 < cursor->comments_end)
            at = after(cursor, at + 4, "-->");
        else if (starts_with(at, "<?xml"))
            at = after(cursor, at, ">");
        else
            return at;
    }
}

/* Other XML, such as libvirt's, also has <topology> and <system> elements. */
static bool is_topology_xml(cursor_t *cursor)
{
    const char *at = cursor->at;
    if (starts_with(at, "<!DOCTYPE topology") || starts_with(at, "<!DOCTYPE system"))
        return true;
    if (at < cursor->xml_from || starts_with(at, "<!"))
        return false;
    at += 1 + strcspn(at + 1, "<>");
    cursor->xml_from = at = *at == '>' ? skip_prolog(cursor, at + 1) : at;
    return starts_with(at, "<object") || starts_with(at, "<cpu");
}

static bool is_topology_json(cursor_t *cursor)
{
    static const char format[] = "\"mgi-topology\"";
    size_t count;
    cursor->json_from = cursor->at;
    /* An unclosed snippet would otherwise swallow the document below it. */
    if (!mgi_json_skip(&cursor->json_from, cursor->end, &count) && !cursor->fallback.at) {
        const char *next = memmem(cursor->at, (size_t)(cursor->json_from - cursor->at), "\n{", 2);
        cursor->json_from = next ? next : cursor->json_from;
    }
    return memmem(cursor->at, (size_t)(cursor->json_from - cursor->at), format, strlen(format));
}

/* Moves to the first line that begins a topology in JSON or XML. */
static document_t find_document(cursor_t *cursor)
{
    for (; *cursor->at; advance(cursor, after(cursor, cursor->at, "\n"))) {
        advance(cursor, skip_prolog(cursor, cursor->at));
        const char *at = cursor->at;
        document_t found = {NO_DOCUMENT, at, cursor->line};
        if (*at == '{' && at >= cursor->json_from &&
            strchr("\"}", at[1 + strspn(at + 1, " \t\r\n")]))
            found.syntax = JSON;
        else if (starts_with(at, "<!DOCTYPE") || starts_with(at, "<topology") ||
                 starts_with(at, "<system"))
            found.syntax = XML;
        else
            continue;
        if (found.syntax == JSON ? is_topology_json(cursor) : is_topology_xml(cursor))
            return found;
        if (!cursor->fallback.at)
            cursor->fallback = found;
    }
    return (document_t){0};
}

static bool has_unnamed_gpu(const mgi_topology_t *graph)
{
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        if (graph->vertices.items[i].kind == MGI_VERTEX_GPU && !graph->vertices.items[i].model)
            return true;
    }
    return false;
}

static mgi_status_t read_json(mgi_machine_t *machine, document_t start, size_t *used)
{
    mgi_json_file_t file;
    MGI_TRY(mgi_json_open(&file, start.at, strlen(start.at), start.line, used));
    const mgi_status_t status = mgi_graph_from_file(machine->graph, &file, file.root);
    json_decref(file.root);
    MGI_TRY(status);
    if (machine->card && has_unnamed_gpu(machine->graph))
        MGI_TRY(mgi_graph_note(machine->graph,
                               "MGI's JSON has its own rates, so the card %s is not used; name it "
                               "when the host is imported, or give --rate",
                               machine->card->name));
    if (!machine->settings->values[MGI_SETTING_GDR_FORCE])
        return MGI_OK;
    return mgi_gpudirect_decide(machine->graph, NULL, NULL);
}

static mgi_status_t read_xml(mgi_machine_t *machine, document_t start, size_t *used)
{
    mgi_element_t *root;
    MGI_TRY(mgi_xml_parse(&machine->pool, start.at, strlen(start.at), start.line, used, &root));
    if (mgi_xml_is(root, "topology"))
        MGI_TRY(mgi_read_hwloc(machine, root, true));
    else if (mgi_xml_is(root, "system"))
        MGI_TRY(mgi_read_nccl(machine, root));
    else
        return mgi_fail(
            MGI_ERR_INVALID,
            "line %zu: the root is <%s>; it must be hwloc's <topology> or NCCL's <system>",
            root->line, root->name);
    return mgi_machine_build(machine);
}

/* A table is often pasted with the output of `nvidia-smi -L`, or of a framework's report. */
static mgi_status_t find_named_card(mgi_machine_t *machine, const char *text)
{
    const mgi_card_t *card = mgi_card_next_named(&text);
    if (!card)
        return MGI_OK;
    for (const mgi_card_t *other; (other = mgi_card_next_named(&text));) {
        if (other != card)
            return mgi_graph_note(machine->graph,
                                  "the text names both %s and %s, so neither is used", card->name,
                                  other->name);
    }
    if (mgi_machine_widest_bond(machine) > card->nvlinks)
        return mgi_graph_note(machine->graph,
                              "the text names %s, which has fewer NVLinks than the table, so it is "
                              "not used",
                              card->name);
    machine->card = card;
    return mgi_graph_note(machine->graph, "the card is %s, as the text beside the table says",
                          card->name);
}

/* Returns MGI_END if the text has no table. */
static mgi_status_t read_table(mgi_machine_t *machine, const char *text, size_t bytes)
{
    char *copy = mgi_pool_copy(&machine->pool, text, bytes + 1, 1);
    const mgi_status_t status = copy ? mgi_read_smi(machine, copy) : MGI_ERR_NO_MEMORY;
    if (status != MGI_OK && strstr(text, "Link Type between two GPUs"))
        return mgi_fail(MGI_ERR_UNSUPPORTED, "this is rocm-smi's table: " MGI_NO_AMD);
    MGI_TRY(status);
    if (!machine->card)
        MGI_TRY(find_named_card(machine, text));
    return mgi_machine_build(machine);
}

mgi_status_t mgi_read_any(mgi_machine_t *machine, const char *text, size_t bytes)
{
    if (strlen(text) < bytes)
        return mgi_fail(MGI_ERR_INVALID, "byte %zu is zero, so this is not a text file",
                        strlen(text) + 1);
    machine->why_no_gpudirect =
        "the file does not say that GPUDirect RDMA works; if it does, set MGI_GDR_FORCE=on";

    cursor_t cursor = {text, text + bytes, 1, text, text, text, {0}};
    for (const char *at = text; (at = memmem(at, (size_t)(cursor.end - at), "-->", 3)); at += 3)
        cursor.comments_end = at + 1;
    document_t document = find_document(&cursor);
    const bool is_fallback = document.syntax == NO_DOCUMENT;
    if (is_fallback) {
        const mgi_status_t status =
            bytes <= MAX_TEXT_BYTES ? read_table(machine, text, bytes) : MGI_END;
        if (status != MGI_END)
            return status;
        document = cursor.fallback;
    }
    if (document.syntax != JSON && bytes > MAX_TEXT_BYTES)
        return mgi_fail(MGI_ERR_INVALID,
                        "it is larger than the limit of %u MiB, and is not MGI's JSON",
                        MAX_TEXT_BYTES >> 20);
    if (document.syntax == NO_DOCUMENT)
        return mgi_fail(MGI_ERR_INVALID,
                        "line 1: %s; give MGI's JSON, hwloc XML, NCCL XML or the output of "
                        "`nvidia-smi topo -m`",
                        bytes ? "the format is unknown" : "the file is empty");

    size_t used = 0;
    MGI_TRY(document.syntax == JSON ? read_json(machine, document, &used)
                                    : read_xml(machine, document, &used));
    if (is_fallback)
        return MGI_OK;
    advance(&cursor, document.at + used);
    if (find_document(&cursor).syntax != NO_DOCUMENT)
        return mgi_fail(MGI_ERR_INVALID, "line %zu: a second document begins; keep one in a file",
                        cursor.line);
    return MGI_OK;
}
