/* Tells the formats apart, and finds the document in a paste: below a prompt, inside a fence. */
#include "base/file.h"
#include "topo/gpudirect.h"
#include "topo/graph_json.h"
#include "topo/readers.h"

#include <string.h>

typedef enum syntax { NO_DOCUMENT, JSON, XML } syntax_t;

typedef struct cursor {
    const char *at;
    size_t line;
} cursor_t;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void advance(cursor_t *cursor, size_t bytes)
{
    for (; bytes && *cursor->at; bytes--)
        cursor->line += *cursor->at++ == '\n';
}

/* Moves to the first line that begins a document. */
static syntax_t find_document(cursor_t *cursor)
{
    static const char *const xml_starts[] = {"<?xml", "<!", "<topology", "<system"};
    for (; *cursor->at; advance(cursor, strcspn(cursor->at, "\n") + 1)) {
        cursor->at += strspn(cursor->at, " \t\r");
        if (starts_with(cursor->at, "\xef\xbb\xbf"))
            cursor->at += 3;
        const char *at = cursor->at;
        if (*at == '{' && strchr("\"}", at[1 + strspn(at + 1, " \t\r\n")]))
            return JSON;
        for (size_t i = 0; i < sizeof(xml_starts) / sizeof(xml_starts[0]); i++) {
            if (starts_with(at, xml_starts[i]))
                return XML;
        }
    }
    return NO_DOCUMENT;
}

static mgi_status_t read_json(mgi_machine_t *machine, cursor_t start, size_t *used)
{
    json_t *object;
    MGI_TRY(mgi_json_parse(start.at, strlen(start.at), start.line, used, &object));
    const mgi_status_t status = mgi_graph_from_json(machine->graph, object);
    json_decref(object);
    if (status != MGI_OK || !machine->settings->values[MGI_SETTING_GDR_FORCE])
        return status;
    return mgi_gpudirect_decide(machine->graph, NULL, NULL);
}

static mgi_status_t read_xml(mgi_machine_t *machine, cursor_t start, size_t *used)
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

/* PowerShell writes UTF-16. Nothing that the formats need lies outside ASCII. */
static size_t narrow(char *text, size_t bytes)
{
    const bool is_little = starts_with(text, "\xff\xfe");
    if (!is_little && !starts_with(text, "\xfe\xff"))
        return bytes;
    size_t count = 0;
    for (size_t at = 2; at + 1 < bytes; at += 2) {
        const unsigned code = (unsigned char)text[at + !is_little] |
                              (unsigned)(unsigned char)text[at + is_little] << 8;
        text[count++] = (char)(code < 0x80 ? code : code == 0xa0 ? ' ' : '?');
    }
    text[count] = '\0';
    return count;
}

mgi_status_t mgi_read_any(mgi_machine_t *machine, const char *text, size_t bytes)
{
    if (bytes > MGI_MAX_FILE_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "a topology has at most %u MiB", MGI_MAX_FILE_BYTES >> 20);
    char *copy;
    MGI_TRY(mgi_pool_new(&machine->pool, copy, bytes + 1));
    bytes = narrow(bytes ? memcpy(copy, text, bytes) : copy, bytes);
    if (strlen(copy) < bytes)
        return mgi_fail(MGI_ERR_INVALID, "byte %zu is zero, so this is not a text file",
                        strlen(copy) + 1);
    machine->why_no_gpudirect =
        "the file does not say that GPUDirect RDMA works; if it does, set MGI_GDR_FORCE=on";

    cursor_t cursor = {copy, 1};
    const syntax_t syntax = find_document(&cursor);
    if (syntax == NO_DOCUMENT) {
        const mgi_status_t status = mgi_read_smi(machine, copy);
        if (status == MGI_END)
            return mgi_fail(MGI_ERR_INVALID,
                            "line 1: %s; give MGI's JSON, hwloc XML, NCCL XML or the output of "
                            "`nvidia-smi topo -m`",
                            bytes ? "the format is unknown" : "the file is empty");
        return status == MGI_OK ? mgi_machine_build(machine) : status;
    }

    size_t used = 0;
    MGI_TRY(syntax == JSON ? read_json(machine, cursor, &used) : read_xml(machine, cursor, &used));
    advance(&cursor, used);
    while (find_document(&cursor) != NO_DOCUMENT) {
        if (!starts_with(cursor.at, "<!--"))
            return mgi_fail(MGI_ERR_INVALID,
                            "line %zu: a second document begins; keep one in a file", cursor.line);
        advance(&cursor, 1);
    }
    return MGI_OK;
}
