/*
 * What each standard image holds. All that they set up is in files and not in variables, so it also
 * holds under sudo, in a login shell, and for a program that no shell starts.
 */
#include "image/standard.h"

#include "blobs/digest.h"
#include "image/bootstrap.h"

#define BASE_PACKAGES                                                                              \
    "acl,bash,bzip2,ca-certificates,curl,file,g++,gcc,git,jq,less,libc6-dev,make,nodejs,npm,"      \
    "openssh-client,patch,procps,python-is-python3,python3,python3-dev,python3-pip,python3-venv,"  \
    "ripgrep,sudo,unzip,wget,xz-utils,zip,zstd"

/*
 * pip and npm install into /usr/local, so the default user may write there, and by the default ACL
 * also in what root installs later. That right is a group's and not the user's: an execution has no
 * groups, and must not plant a program that root then runs.
 */
#define SHARE_USR_LOCAL                                                                            \
    "chgrp -hR staff /usr/local\n"                                                                 \
    "setfacl -RP -m g:staff:rwX,d:g:staff:rwX /usr/local\n"

static const char base_script[] =
    "for package in " CONDA_GUEST_FOLDER "/uv-*.conda; do\n"
    "    [ -f \"$package\" ] || continue\n"
    "    unzip -p \"$package\" 'pkg-*' | zstd -d | tar -xoC /usr/local bin/uv bin/uvx\n"
    "done\n"
    "rm -rf " CONDA_GUEST_FOLDER "\n"
    "mkdir -p /usr/local/lib/node_modules\n"
    "usermod -aG staff \"$(id -nu 1000)\"\n" SHARE_USR_LOCAL;

/*
 * A runtime has a prefix of its own, or its libraries would hide Debian's. Its OpenSSL gets the
 * system's trust roots, to which the agent adds the gateway's authority.
 */
#define INSTALL_INTO(prefix)                                                                       \
    "prefix=" prefix "; cd " CONDA_GUEST_FOLDER "\n"                                               \
    "tar -xf micromamba-* bin/micromamba\n"                                                        \
    "{ echo @EXPLICIT; printf 'file://%s\\n' \"$PWD\"/*.conda; } >packages.txt\n"                  \
    "HOME=$PWD bin/micromamba create --yes --offline --no-rc --log-level error "                   \
    "--root-prefix $PWD/root --prefix $prefix --file packages.txt\n"                               \
    "cd $prefix; rm -r " CONDA_GUEST_FOLDER "\n"                                                   \
    "ln -sf /etc/ssl/certs/ca-certificates.crt ssl/cacert.pem\n"

/*
 * npm moves to where `npm install -g npm` would put it. node-gyp finds the headers in its cache,
 * and so does not ask nodejs.org for them.
 */
static const char node_script[] = INSTALL_INTO("/opt/node") //
    "mv lib/node_modules/* /usr/local/lib/node_modules\n"
    "find bin -lname '../lib/node_modules/*' -exec mv -t /usr/local/bin {} +\n"
    "for name in node nodejs; do ln -s $prefix/bin/node /usr/local/bin/$name; done\n"
    "echo prefix=/usr/local >/usr/local/lib/node_modules/npm/npmrc\n"
    "ln -s ../uv.h ../uv ../openssl include/node\n"
    "version=$(node -p process.versions.node)\n"
    "for user in root \"$(id -nu 1000)\"; do\n"
    "    runuser -u \"$user\" -- sh -ec 'mkdir -p ~/$0; cd ~/$0; ln -s $1/include\n"
    "        echo 11 >installVersion' .cache/node-gyp/$version $prefix\n"
    "done\n" SHARE_USR_LOCAL;

/* Python's own folder for commands becomes /usr/local/bin, so what pip installs is in PATH. */
static const char python_script[] = INSTALL_INTO("/opt/python") //
    "mv bin libexec; ln -s /usr/local/bin bin; rm -f libexec/python3.1\n"
    "mv libexec/pip* /usr/local/bin\n"
    "ln -s $prefix/libexec/{python,pydoc}* /usr/local/bin\n"
    "ln -s pip /usr/local/bin/pip$(python -c 'import sys; print(*sys.version_info[:2], "
    "sep=\".\")')\n"
    "setfacl -RP -m g:staff:rwX,d:g:staff:rwX $prefix\n" SHARE_USR_LOCAL;

static const struct conda_package no_conda_packages[1];

static const struct standard_image standard_images[] = {
    { DEFAULT_IMAGE, BASE_PACKAGES, NULL, conda_uv, base_script },
    { "full", BASE_PACKAGES ",golang-go", NULL, conda_uv, base_script },
    { "node22", NULL, conda_micromamba, conda_node22, node_script, DEFAULT_IMAGE },
    { "node24", NULL, conda_micromamba, conda_node24, node_script, DEFAULT_IMAGE },
    { "node26", NULL, conda_micromamba, conda_node26, node_script, DEFAULT_IMAGE },
    { "python3.13", NULL, conda_micromamba, conda_python3_13, python_script, DEFAULT_IMAGE },
    { "python3.14", NULL, conda_micromamba, conda_python3_14, python_script, DEFAULT_IMAGE },
    { "universal", NULL, conda_micromamba, conda_node24, node_script, "python3.14" },
    /* Debian 12's buildah has no here-documents. Without netavark, it does not start. */
    { BUILDER_IMAGE, "buildah,ca-certificates,crun,netavark,skopeo", NULL, no_conda_packages,
      "buildah --version", .debian_suite = "trixie" },
};

const struct standard_image *standard_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(standard_images); i++)
        if (strcmp(name, standard_images[i].name) == 0)
            return &standard_images[i];
    return NULL;
}

/*
 * The host writes this in the image's first sector, which ext4 leaves to a boot loader. So it goes
 * wherever the file goes, and the digest covers it.
 */
struct standard_mark {
    char name[NAME_SIZE];
    char recipe[DIGEST_SIZE]; /* The hash of all that went into the image. */
    char lacks_uv;
};

static void describe(const struct standard_image *standard, struct buf *out)
{
    if (standard->parent)
        describe(standard_find(standard->parent), out);
    strings_add(out, standard->debian_packages ?: "");
    strings_add(out, standard->script);
    buf_add_str(out, standard->debian_suite ?: "");
    for (const struct conda_package *package = standard->conda_packages; package->file; package++)
        strings_add(out, package->sha256);
}

static bool hash_recipe(const struct standard_image *standard, char out[DIGEST_SIZE])
{
    auto_buf struct buf text = { 0 };
    strings_add(&text, bootstrap_settings);
    describe(standard, &text);

    digest_of(buf_span(&text), out);
    return !text.failed;
}

int standard_mark(int disk_fd, const struct standard_image *standard, bool lacks_uv,
                  struct error *err)
{
    struct standard_mark mark = { 0 };
    if (standard) {
        COPY_TEXT(mark.name, standard->name);
        mark.lacks_uv = (char)lacks_uv;
        if (!hash_recipe(standard, mark.recipe))
            return fail_memory(err);
    }
    if (pwrite(disk_fd, &mark, sizeof(mark), 0) != sizeof(mark))
        return fail_errno(err, -errno, "cannot mark the image");
    return 0;
}

enum standard_state standard_state(const struct paths *paths, const struct image *image)
{
    const struct standard_image *standard = standard_find(image->name);
    if (!standard)
        return STANDARD_OTHER;

    struct error ignored;
    struct standard_mark mark;
    char recipe[DIGEST_SIZE];
    auto_close int fd = image_open(paths, image->digest, &ignored);
    if (fd < 0 || pread(fd, &mark, sizeof(mark), 0) != sizeof(mark) ||
        !hash_recipe(standard, recipe))
        return STANDARD_OTHER;

    /* Release 0.1.0 marked nothing. It kept only the names of these two to itself. */
    if (strncmp(mark.name, standard->name, sizeof(mark.name)) != 0)
        return standard->debian_packages ? STANDARD_OUTDATED : STANDARD_OTHER;
    if (memcmp(mark.recipe, recipe, sizeof(recipe)) != 0)
        return STANDARD_OUTDATED;
    return mark.lacks_uv ? STANDARD_LACKS_UV : STANDARD_CURRENT;
}
