#include "topo/xml.h"

#include "base/settings.h"

#include <expat.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    XML_Parser parser;
    mgi_pool_t *pool;
    mgi_element_t *root, *open;
    size_t first_line, depth, elements, attributes, used;
    mgi_status_t status; /* MGI_END once the root has ended. */
} reader_t;

static size_t current_line(const reader_t *self)
{
    return self->first_line + XML_GetCurrentLineNumber(self->parser) - 1;
}

static void stop_unless_ok(reader_t *self, mgi_status_t status)
{
    if (status != MGI_OK && self->status == MGI_OK) {
        self->status = status;
        XML_StopParser(self->parser, XML_FALSE);
    }
}

/* The element, its list of attributes and all their texts take one allocation. */
static mgi_element_t *make_element(mgi_pool_t *pool, const char *name, const char **attributes)
{
    size_t count = 0, text_bytes = strlen(name) + 1;
    for (; attributes[count]; count++)
        text_bytes += strlen(attributes[count]) + 1;
    mgi_element_t *element =
        mgi_pool_array(pool, sizeof(*element) + (count + 1) * sizeof(char *) + text_bytes, 1);
    if (!element)
        return NULL;
    element->attributes = (const char **)(element + 1);
    char *text = (char *)(element->attributes + count + 1);
    element->name = text;
    text = stpcpy(text, name) + 1;
    for (size_t i = 0; i < count; i++) {
        element->attributes[i] = text;
        text = stpcpy(text, attributes[i]) + 1;
    }
    return element;
}

static mgi_status_t open_element(reader_t *self, const char *name, const char **attributes)
{
    self->attributes += (size_t)XML_GetSpecifiedAttributeCount(self->parser) / 2;
    if (++self->depth > MGI_MAX_XML_DEPTH || ++self->elements > MGI_MAX_XML_ELEMENTS ||
        self->attributes > MGI_MAX_XML_ATTRIBUTES)
        return mgi_fail(MGI_ERR_INVALID,
                        "a file has at most %d elements and %d attributes, nested at most %d deep",
                        MGI_MAX_XML_ELEMENTS, MGI_MAX_XML_ATTRIBUTES, MGI_MAX_XML_DEPTH);
    mgi_element_t *element = make_element(self->pool, name, attributes), *parent = self->open;
    if (!element)
        return MGI_ERR_NO_MEMORY;
    element->line = current_line(self);
    element->mark = MGI_NONE;
    element->parent = parent;
    if (parent) {
        *(parent->last_child ? &parent->last_child->next : &parent->first_child) = element;
        parent->last_child = element;
    } else {
        self->root = element;
    }
    self->open = element;
    return MGI_OK;
}

static void on_start(void *context, const char *name, const char **attributes)
{
    reader_t *self = context;
    if (self->status == MGI_OK)
        stop_unless_ok(self, open_element(self, name, attributes));
}

static void on_end(void *context, const char *name)
{
    reader_t *self = context;
    (void)name;
    if (self->status != MGI_OK)
        return;
    self->open = self->open->parent;
    self->used = (size_t)XML_GetCurrentByteIndex(self->parser) +
                 (size_t)XML_GetCurrentByteCount(self->parser);
    stop_unless_ok(self, --self->depth ? MGI_OK : MGI_END);
}

static mgi_status_t add_text(reader_t *self, const char *text, uint32_t bytes)
{
    mgi_element_t *element = self->open;
    while (element->text.count == 0 && bytes && (unsigned char)*text <= ' ')
        text++, bytes--;
    if (bytes == 0)
        return MGI_OK;
    MGI_TRY(mgi_list_reserve(self->pool, &element->text, bytes + 1));
    memcpy(element->text.items + element->text.count, text, bytes);
    element->text.count += bytes;
    element->text.items[element->text.count] = '\0';
    return MGI_OK;
}

static void on_text(void *context, const char *text, int bytes)
{
    reader_t *self = context;
    if (self->status == MGI_OK)
        stop_unless_ok(self, add_text(self, text, (uint32_t)bytes));
}

/* Declarations could define entities, or give every element long default attributes. */
static void on_doctype(void *context, const char *name, const char *system_id,
                       const char *public_id, int has_declarations)
{
    (void)name, (void)system_id, (void)public_id;
    if (has_declarations)
        stop_unless_ok(context,
                       mgi_fail(MGI_ERR_INVALID, "the DOCTYPE declares entities or the like, which "
                                                 "are never expanded; remove the declarations"));
}

static void on_unknown_entity(void *context, const char *name, int is_parameter)
{
    (void)is_parameter;
    stop_unless_ok(context,
                   mgi_fail(MGI_ERR_INVALID, "entities such as &%s; are never expanded", name));
}

static mgi_status_t report_error(const reader_t *self)
{
    const enum XML_Error code = XML_GetErrorCode(self->parser);
    if (code == XML_ERROR_NO_ELEMENTS || code == XML_ERROR_UNCLOSED_TOKEN ||
        code == XML_ERROR_PARTIAL_CHAR)
        return mgi_fail(MGI_ERR_INVALID, "the XML ends inside <%s>; is the file truncated?",
                        self->open ? self->open->name : "its first element");
    return mgi_fail(code == XML_ERROR_NO_MEMORY ? MGI_ERR_NO_MEMORY : MGI_ERR_INVALID,
                    "the XML is damaged: %s", XML_ErrorString(code));
}

/* Expat buffers a whole tag before reporting it, so feed it in chunks to limit a tag's size. */
static void feed(reader_t *self, const char *text, size_t bytes)
{
    enum { PIECE = MGI_MAX_XML_TAG_BYTES };
    for (size_t at = 0; self->status == MGI_OK; at += PIECE) {
        const bool is_last = bytes - at <= PIECE;
        const int length = is_last ? (int)(bytes - at) : PIECE;
        if (XML_Parse(self->parser, text + at, length, is_last) != XML_STATUS_OK || is_last)
            return;
        if (XML_GetCurrentByteIndex(self->parser) < (XML_Index)at)
            self->status = mgi_fail(MGI_ERR_INVALID, "a tag or comment has at most %d KiB",
                                    MGI_MAX_XML_TAG_BYTES >> 10);
    }
}

mgi_status_t mgi_xml_parse(mgi_pool_t *pool, const char *text, size_t bytes, size_t first_line,
                           size_t *used, mgi_element_t **root)
{
    reader_t self = {.parser = XML_ParserCreate("UTF-8"), .pool = pool, .first_line = first_line};
    if (!self.parser)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for an XML parser");
    XML_SetUserData(self.parser, &self);
    XML_SetElementHandler(self.parser, on_start, on_end);
    XML_SetCharacterDataHandler(self.parser, on_text);
    XML_SetStartDoctypeDeclHandler(self.parser, on_doctype);
    XML_SetSkippedEntityHandler(self.parser, on_unknown_entity);
    feed(&self, text, bytes);

    if (self.status == MGI_OK)
        self.status = report_error(&self);
    const size_t line = current_line(&self);
    XML_ParserFree(self.parser);
    if (self.status != MGI_END)
        return mgi_fail(self.status, "line %zu: %s", line, mgi_last_error());
    *used = self.used;
    *root = self.root;
    return MGI_OK;
}

mgi_element_t *mgi_xml_following(const mgi_element_t *element)
{
    if (element->first_child)
        return element->first_child;
    while (element && !element->next)
        element = element->parent;
    return element ? element->next : NULL;
}

bool mgi_xml_is(const mgi_element_t *element, const char *name)
{
    return strcmp(element->name, name) == 0;
}

const char *mgi_xml_get(const mgi_element_t *element, const char *name)
{
    for (const char **at = element->attributes; *at; at += 2) {
        if (strcmp(at[0], name) == 0)
            return *at[1] ? at[1] : NULL;
    }
    return NULL;
}

bool mgi_xml_has(const mgi_element_t *element, const char *name, const char *value)
{
    const char *found = mgi_xml_get(element, name);
    return found && strcmp(found, value) == 0;
}

mgi_status_t mgi_xml_integer(const mgi_element_t *element, const char *name, int base, int *value)
{
    const char *text = mgi_xml_get(element, name);
    if (!text)
        return MGI_OK;
    char *end;
    const long long number = strtoll(text, &end, base);
    if (end == text || *end || number < -1 || number > INT_MAX)
        return mgi_fail(MGI_ERR_INVALID,
                        "%s is '%s'; it must be a whole number that is not negative", name, text);
    *value = (int)number;
    return MGI_OK;
}

mgi_status_t mgi_xml_real(const mgi_element_t *element, const char *name, double *value)
{
    const char *text = mgi_xml_get(element, name);
    if (text && (!mgi_parse_real(text, value, NULL) || *value < 0))
        return mgi_fail(MGI_ERR_INVALID, "%s is '%s'; it must be a number that is not negative",
                        name, text);
    return MGI_OK;
}
