#include "base/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t mgi_process_read(pid_t process, const char *file, char *text, size_t room)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", (int)process, file);
    FILE *stream = fopen(path, "re");
    const size_t bytes = stream ? fread(text, 1, room - 1, stream) : 0;
    if (stream)
        fclose(stream);
    text[bytes] = '\0';
    return bytes;
}

/* The line is "ID (NAME) STATE PARENT ...", and NAME may contain parentheses. */
pid_t mgi_process_parent(pid_t process)
{
    char line[256];
    mgi_process_read(process, "stat", line, sizeof(line));
    const char *end = strrchr(line, ')');
    return end && strlen(end) > 4 ? (pid_t)strtol(end + 4, NULL, 10) : 0;
}
