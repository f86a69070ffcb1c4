#include "base/draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

/* A hidden name is a dot, the start of the file's name, MARK and random digits. */
#define MARK ".mgi-draft-"
#define RANDOM_DIGITS 16
#define KEPT_NAME_BYTES 200

#define MAX_LINKS 40
#define MAX_TRIES 8
#define ABANDONED_AFTER_S ((time_t)24 * 60 * 60)

static mgi_status_t cannot_write(const char *path)
{
    return mgi_fail(MGI_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

static bool fits(int length, size_t room)
{
    if ((size_t)length >= room)
        errno = ENAMETOOLONG;
    return (size_t)length < room;
}

/* The length of the path's folder, including the last slash. */
static int folder_bytes(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool names_a_descriptor(const char *path)
{
    return strncmp(path, "/proc/", 6) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

/* Resolves symbolic links, so that a link is kept even if its target does not exist yet. */
static bool follow_links(char *path)
{
    for (int i = 0; i < MAX_LINKS && !names_a_descriptor(path); i++) {
        char link[PATH_MAX];
        const ssize_t bytes = readlink(path, link, sizeof(link));
        if (bytes <= 0)
            break;
        const int kept = link[0] == '/' ? 0 : folder_bytes(path);
        const size_t room = (size_t)(PATH_MAX - kept);
        if (!fits(snprintf(path + kept, room, "%.*s", (int)bytes, link), room))
            return false;
    }
    return true;
}

static bool choose_hidden_name(mgi_draft_t *draft)
{
    const int folder = folder_bytes(draft->path);
    uint64_t digits;
    return getrandom(&digits, sizeof(digits), 0) == sizeof(digits) &&
           fits(snprintf(draft->hidden, PATH_MAX, "%.*s.%.*s" MARK "%0*" PRIx64, folder,
                         draft->path, KEPT_NAME_BYTES, draft->path + folder, RANDOM_DIGITS, digits),
                PATH_MAX);
}

/*
 * On a mount with no locks, or with host-local ones, another rank's draft looks unlocked. So only a
 * draft of the same file is removed at once, and others after ABANDONED_AFTER_S.
 */
static bool is_abandoned(int descriptor, bool is_of_same_file)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode) ||
        (flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK))
        return false;
    return is_of_same_file || time(NULL) - info.st_mtime > ABANDONED_AFTER_S;
}

static void remove_abandoned(const char *folder, const char *own_name)
{
    const size_t tail = strlen(MARK) + RANDOM_DIGITS;
    DIR *list = opendir(folder);
    if (!list)
        return;
    for (const struct dirent *entry; (entry = readdir(list));) {
        const char *name = entry->d_name;
        const size_t bytes = strlen(name);
        if (name[0] != '.' || bytes <= tail ||
            strncmp(name + bytes - tail, MARK, strlen(MARK)) != 0)
            continue;
        const int descriptor =
            openat(dirfd(list), name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0)
            continue;
        if (is_abandoned(descriptor, strncmp(name, own_name, bytes - RANDOM_DIGITS) == 0))
            unlinkat(dirfd(list), name, 0);
        close(descriptor);
    }
    closedir(list);
}

static int create_named(mgi_draft_t *draft, mode_t mode)
{
    for (int i = 0; i < MAX_TRIES && choose_hidden_name(draft); i++) {
        const int descriptor = open(draft->hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        draft->is_named = descriptor >= 0;
        if (descriptor < 0)
            break;
        /* Another writer may have removed the file as abandoned before it was locked. */
        if ((flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
            access(draft->hidden, F_OK) == 0)
            return descriptor;
        unlink(draft->hidden);
        close(descriptor);
    }
    return -1;
}

static int create(mgi_draft_t *draft, mode_t mode)
{
    char folder[PATH_MAX + 1];
    const int bytes = folder_bytes(draft->path);
    snprintf(folder, sizeof(folder), "%.*s.", bytes, draft->path);
    if (!choose_hidden_name(draft))
        return -1;
    remove_abandoned(folder, draft->hidden + bytes);

    /* A user who is not root can link an unnamed file only through /proc. */
    const int descriptor = access("/proc/self/fd", X_OK) == 0
                               ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode)
                               : -1;
    if (descriptor < 0)
        return create_named(draft, mode);
    flock(descriptor, LOCK_EX | LOCK_NB); /* It briefly has a hidden name during commit. */
    return descriptor;
}

/* If the old file has no ACL, removes the one that the draft inherited from its folder. */
static bool copy_acl(int descriptor, const char *path, const char *attribute)
{
    char *acl = malloc(XATTR_SIZE_MAX);
    if (!acl)
        return false;
    const ssize_t bytes = getxattr(path, attribute, acl, XATTR_SIZE_MAX);
    const bool ok = bytes >= 0 ? fsetxattr(descriptor, attribute, acl, (size_t)bytes, 0) == 0
                    : errno == ENODATA
                        ? fremovexattr(descriptor, attribute) == 0 || errno == ENODATA
                        : errno == ENOTSUP;
    free(acl);
    return ok;
}

/* The draft starts as 0600, so a step that fails never widens access. */
static void copy_access(int descriptor, const char *path, const struct stat *old)
{
    mode_t mode = old->st_mode & ACCESSPERMS;
    const bool has_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                           fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    /* The group bits would otherwise apply to users whom they were not meant for. */
    if (!has_group || !copy_acl(descriptor, path, "system.posix_acl_access"))
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode);
    if (has_group) /* NFS 4 rewrites the ACL on chmod, so copy it afterwards. */
        copy_acl(descriptor, path, "system.nfs4_acl");
}

mgi_status_t mgi_draft_open(mgi_draft_t *draft, const char *path)
{
    struct stat old;
    *draft = (mgi_draft_t){.replaces = stat(path, &old) == 0};
    if ((!draft->replaces && errno != ENOENT) ||
        !fits(snprintf(draft->path, PATH_MAX, "%s", path), PATH_MAX) || !follow_links(draft->path))
        return cannot_write(path);
    draft->is_in_place =
        draft->replaces && (!S_ISREG(old.st_mode) || names_a_descriptor(draft->path));
    if (draft->is_in_place) {
        draft->file = fopen(path, "ae");
        return draft->file ? MGI_OK : cannot_write(path);
    }

    const int descriptor = create(draft, draft->replaces ? 0600 : 0666);
    if (descriptor < 0)
        return cannot_write(path);
    if (draft->replaces)
        copy_access(descriptor, draft->path, &old);
    draft->file = fdopen(descriptor, "w");
    if (draft->file)
        return MGI_OK;
    const mgi_status_t status = cannot_write(path);
    close(descriptor);
    return status;
}

mgi_status_t mgi_draft_flush(mgi_draft_t *draft)
{
    if (fflush(draft->file) != 0 || ferror(draft->file))
        return cannot_write(draft->path);
    /* A crash must not lose both the old and new file, and NFS reports a full disk only on sync. */
    const bool must_sync = !draft->is_in_place && (draft->replaces || draft->is_named);
    return !must_sync || fdatasync(fileno(draft->file)) == 0 || errno == EINVAL
               ? MGI_OK
               : cannot_write(draft->path);
}

mgi_status_t mgi_draft_commit(mgi_draft_t *draft)
{
    if (draft->is_in_place)
        return MGI_OK;
    if (!draft->is_named) {
        char source[32];
        snprintf(source, sizeof(source), "/proc/self/fd/%d", fileno(draft->file));
        if (linkat(AT_FDCWD, source, AT_FDCWD, draft->path, AT_SYMLINK_FOLLOW) == 0)
            return MGI_OK;
        /* Only a rename replaces a file atomically. */
        if (errno != EEXIST ||
            linkat(AT_FDCWD, source, AT_FDCWD, draft->hidden, AT_SYMLINK_FOLLOW) != 0)
            return cannot_write(draft->path);
        draft->is_named = true;
    }
    if (rename(draft->hidden, draft->path) != 0)
        return cannot_write(draft->path);
    draft->is_named = false;
    return MGI_OK;
}

void mgi_draft_close(mgi_draft_t *draft)
{
    if (draft->file)
        fclose(draft->file);
    draft->file = NULL;
    if (draft->is_named)
        unlink(draft->hidden);
    draft->is_named = false;
}

mgi_status_t mgi_file_write(const char *path, const char *text)
{
    mgi_draft_t draft;
    mgi_status_t status = mgi_draft_open(&draft, path);
    if (status == MGI_OK)
        status = fputs(text, draft.file) >= 0 ? mgi_draft_flush(&draft) : cannot_write(path);
    if (status == MGI_OK)
        status = mgi_draft_commit(&draft);
    mgi_draft_close(&draft);
    return status;
}
