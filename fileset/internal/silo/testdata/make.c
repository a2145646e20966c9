/* Writes the masters in masters.tar.gz, with Silo 4.11 on HDF5 1.10.8 (Debian 12's libsilo-dev).
 *
 *   cc -o make make.c -lsiloh5 -Wl,--no-as-needed -lstdc++ && mkdir out && (cd out && ../make &&
 *       h5mkgrp plain a b c && h5mkgrp -lp deep .silo $(printf 'd/%.0s' $(seq 257))d &&
 *       tar czf ../masters.tar.gz *)
 *
 * Beside each master NAME is NAME.expected, which has its files in order. They come
 * from reading the master back with the library, and evaluating its schemes with DBGetName.
 * Of the two files from h5mkgrp, plain is not Silo's, and deep nests further than Silo can.
 */
#include <silo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(ok) do { if (!(ok)) { fprintf(stderr, "line %d failed\n", __LINE__); exit(1); } } while (0)

#define MANY 600

enum kind { MESH, VAR, MAT, SPECIES };

struct object {
    enum kind kind;
    char const *dir, *name;
    int count;
    char const *list[MANY];
    char *file_ns, *block_ns;
    int empty_count, empty[8];
};

/* Objects are in the order in which haul takes them: by kind, depth and path. */
static struct object lists[] = {
    {MESH, "/", "mesh", 7, {"d/b.silo:/0/m", "d/b.silo:/1/m", "EMPTY", "/own/m", "d/a.silo:m", "/abs/c.silo:/m", "d/b.silo:/2/m"}},
    {MESH, "/sub/deep", "mesh", 2, {"../up.silo:/m", "with space \xc3\xa9 100%.silo:/m"}},
    {VAR, "/", "p", 3, {"fields\\win\\p.silo:/p", "EMPTY", "d/a.silo:p"}},
    {MAT, "/sub", "mat", 2, {"EMPTY", "mat.silo:/mat"}},
    {SPECIES, "/sub", "spec", 1, {"spec.silo:/spec"}},
    {0},
};

static struct object schemes[] = {
    {MESH, "/", "mesh", 10, {0}, "|d/f%03d.silo|n/2", "|/b%d/m|n", 5, {7, 2, 3, 4, 6}},
    {MESH, "/sub", "mesh", 4, {0}, "|%s/g%d.silo|$dirs[n%2]|#ranks[n]", "|/b%d/m|n"},
    {MESH, "/sub/deep", "mesh", 4, {0}, "|%s/g%d.silo|$dirs[n%2]|#ranks[n]", "|/b%d/m|n"},
    {VAR, "/", "p", 12, {0}, "|d/f%03d.silo|n/2", "|/b%d/p|n", 2, {2, 3}},
    {VAR, "/", "q", 9, {0}, "@%s@(n/4)?'&q.%d&n/4':'':@", "|/b%d/q|n"},
    {VAR, "/", "r", 2, {0}, NULL, "|joined%d.silo:/r|n"},
    {VAR, "/sub", "s", 2, {0}, "|s%x.silo|1+(#/sub/deep/ranks[n])", "/s"},
    {MAT, "/", "mat", 3, {0}, "constant.silo", "|/b%d/mat|n"},
    {SPECIES, "/", "spec", 3, {0}, "|spec%d.silo|2+n*3", "/spec", 1, {0}},
    {0},
};

static struct object own[] = {
    {MESH, "/", "mesh", 2, {"/b0/m", "EMPTY"}},
    {VAR, "/", "p", 4, {0}, NULL, "|/b%d/p|n"},
    {VAR, "/", "q", 2, {0}, "|never%d.silo|n", "/q", 2, {0, 1}},
    {0},
};

/* Long enough for compression to pay. Its list is filled in by main. */
static struct object many[] = {{MESH, "/", "mesh", MANY}, {0}};

static struct object none[] = {{0}};

static void put(DBfile *db, struct object *o)
{
    int types[MANY], type = o->kind == MESH ? DB_QUAD_RECT : DB_QUADVAR, origin = 1;
    char const *const *list = o->list[0] ? o->list : NULL;
    DBoptlist *opts = DBMakeOptlist(8);
    for (int i = 0; i < MANY; i++)
        types[i] = type;
    DBAddOption(opts, DBOPT_BLOCKORIGIN, &origin);
    if (!list) DBAddOption(opts, DBOPT_MB_BLOCK_TYPE, &type);
    if (o->file_ns) DBAddOption(opts, DBOPT_MB_FILE_NS, o->file_ns);
    if (o->block_ns) DBAddOption(opts, DBOPT_MB_BLOCK_NS, o->block_ns);
    if (o->empty_count) {
        DBAddOption(opts, DBOPT_MB_EMPTY_COUNT, &o->empty_count);
        DBAddOption(opts, DBOPT_MB_EMPTY_LIST, o->empty);
    }
    MUST(DBSetDir(db, o->dir) == 0);
    switch (o->kind) {
    case MESH: MUST(DBPutMultimesh(db, o->name, o->count, list, list ? types : NULL, opts) == 0); break;
    case VAR: MUST(DBPutMultivar(db, o->name, o->count, list, list ? types : NULL, opts) == 0); break;
    case MAT: MUST(DBPutMultimat(db, o->name, o->count, list, opts) == 0); break;
    case SPECIES: MUST(DBPutMultimatspecies(db, o->name, o->count, list, opts) == 0); break;
    }
    DBFreeOptlist(opts);
}

static void put_arrays(DBfile *db, char const *dir, char const *dirs, int first)
{
    int ranks[] = {first, first + 300, -first, 30000}, count = 4, length = strlen(dirs) + 1;
    MUST(DBMkDir(db, dir) == 0 && DBSetDir(db, dir) == 0);
    MUST(DBWrite(db, "ranks", ranks, &count, 1, DB_INT) == 0);
    MUST(DBWrite(db, "dirs", dirs, &length, 1, DB_CHAR) == 0);
}

static char expected[4096];

static void expect(char const *name, size_t length)
{
    char line[256];
    snprintf(line, sizeof line, "\n%.*s\n", (int)length, name);
    if (length && !strstr(expected, line))
        strcat(expected, line + 1);
}

static void expect_block(char const *block)
{
    if (strchr(block, ':'))
        expect(block, strcspn(block, ":"));
}

static void expect_blocks(DBfile *db, char const *dir, int count, char **list, char *file_ns, char *block_ns, int *empty, int empty_count)
{
    DBnamescheme *ns = list ? NULL : DBMakeNamescheme(file_ns ? file_ns : block_ns, 0, db, dir);
    MUST(list || ns);
    for (int n = 0; n < count; n++) {
        int is_empty = 0;
        for (int i = 0; i < empty_count; i++)
            is_empty |= empty[i] == n;
        if (is_empty)
            continue;
        char const *name = list ? list[n] : DBGetName(ns, n);
        if (file_ns) expect(name, strlen(name));
        else expect_block(name);
    }
}

#define READ(type, get, count, list) { \
    type *m = get(db, o->name); \
    MUST(m); \
    expect_blocks(db, o->dir, m->count, m->list, m->file_ns, m->block_ns, m->empty_list, m->empty_cnt); \
    break; }

static void read_back(DBfile *db, struct object *o)
{
    MUST(DBSetDir(db, o->dir) == 0);
    switch (o->kind) {
    case MESH: READ(DBmultimesh, DBGetMultimesh, nblocks, meshnames)
    case VAR: READ(DBmultivar, DBGetMultivar, nvars, varnames)
    case MAT: READ(DBmultimat, DBGetMultimat, nmats, matnames)
    case SPECIES: READ(DBmultimatspecies, DBGetMultimatspecies, nspec, specnames)
    }
}

static void master(char const *prefix, char const *suffix, int driver, int target, struct object *objects)
{
    char name[64];
    float x[] = {0, 1}, *coords[] = {x, x};
    int dims[] = {2, 2}, linked = objects == lists && driver != DB_PDB;
    snprintf(name, sizeof name, "%s-%s", prefix, suffix);
    DBfile *db = DBCreate(name, DB_CLOBBER, target, NULL, driver);
    MUST(db);
    MUST(DBPutQuadmesh(db, "quad", NULL, coords, dims, 2, DB_FLOAT, DB_COLLINEAR, NULL) == 0);
    if (linked)
        MUST(DBMkSymlink(db, "linked.silo:/m", "far") == 0 && DBMkSymlink(db, "/quad", "near") == 0);
    put_arrays(db, "/sub", "even;odd", 5);
    put_arrays(db, "/sub/deep", "@x%02d@n;y", 11);
    /* Backwards, so that the order of the files does not come from that of writing. */
    struct object *end = objects;
    while (end->name)
        end++;
    while (end-- > objects)
        put(db, end);
    MUST(DBClose(db) == 0);

    strcpy(expected, "\n");
    MUST(db = DBOpen(name, driver, DB_READ));
    for (struct object *o = objects; o->name; o++)
        read_back(db, o);
    if (linked)
        expect_block("linked.silo:/m");
    DBClose(db);
    FILE *out = fopen(strcat(name, ".expected"), "w");
    MUST(out && fputs(expected + 1, out) >= 0 && fclose(out) == 0);
}

static void masters(char const *prefix, int driver, int target)
{
    master(prefix, "lists", driver, target, lists);
    master(prefix, "schemes", driver, target, schemes);
}

int main(void)
{
    static char names[MANY][32];
    for (int i = 0; i < MANY; i++) {
        sprintf(names[i], "f%02d.silo:/b%d/m", i / 10, i);
        many->list[i] = names[i];
    }
    DBShowErrors(DB_ALL, NULL);
    masters("pdb", DB_PDB, DB_LOCAL);
    master("pdb", "own", DB_PDB, DB_LOCAL, own);
    master("pdb", "domain", DB_PDB, DB_LOCAL, none);
    masters("pdb-sun3", DB_PDB, DB_SUN3); /* big-endian, 32 bits, aligned to 2 */
    masters("pdb-sgi", DB_PDB, DB_SGI);   /* big-endian, 32 bits */
    masters("pdb-cray", DB_PDB, DB_CRAY); /* integers of 64 bits */
    masters("pdb-intel", DB_PDB, DB_INTEL);

    masters("hdf5", DB_HDF5, DB_LOCAL);
    master("hdf5", "own", DB_HDF5, DB_LOCAL, own);
    master("hdf5", "domain", DB_HDF5, DB_LOCAL, none);
    masters("hdf5-sgi", DB_HDF5, DB_SGI);
    DBSetFriendlyHDF5Names(1);
    masters("hdf5-friendly1", DB_HDF5, DB_LOCAL);
    DBSetFriendlyHDF5Names(2);
    masters("hdf5-friendly2", DB_HDF5, DB_LOCAL);
    DBSetFriendlyHDF5Names(0);
    DBSetEnableChecksums(1);
    masters("hdf5-checksums", DB_HDF5, DB_LOCAL);
    DBSetCompression("METHOD=GZIP MINRATIO=1.001 ERRMODE=FALLBACK");
    masters("hdf5-gzip-checksums", DB_HDF5, DB_LOCAL);
    master("hdf5-gzip-checksums", "many", DB_HDF5, DB_LOCAL, many);
    DBSetEnableChecksums(0);
    masters("hdf5-gzip", DB_HDF5, DB_LOCAL);
    return 0;
}
