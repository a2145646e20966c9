/* Writes names.tsv with Silo 4.11 (Debian 12's libsilo-dev): seeded random schemes,
 * each with what DBGetName gives for the blocks 0, 1, 7, 38 and 1001.
 *
 *   cc -o make make.c -lsiloh5 -Wl,--no-as-needed -lstdc++ && ./make 400 >names.tsv
 */
#include <silo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PICK(...) ((char const *[]){__VA_ARGS__})[rand() % (sizeof((char const *[]){__VA_ARGS__}) / sizeof(char *))]

static int ints[] = {3, 0, -7, 12};
static char const *words[] = {"one", "", "~w%02d~n+1", "four.4"};
static char scheme[4096];
/* This version computes in 32 bits, so a scheme has too few products to overflow. */
static int products;

static void put(char const *s) { strcat(scheme, s); }
static void chain(int depth);

static void element(char const *array, int depth)
{
    put(array), put("["), chain(depth), put("&3]");
}

static void operand(int depth, int is_right)
{
    int choice = rand() % (depth > 0 ? 7 : 4);
    if (choice < 2) put("n");
    else if (choice < 4) put(PICK("0", "1", "2", "3", "5", "10", "36", "017", "019", " 4 "));
    else if (choice == 4 && is_right) put("("), element("#ints", depth - 1), put(")");
    else put("("), chain(depth - 1), put(")");
}

static void chain(int depth)
{
    operand(depth, 0);
    for (int i = rand() % 4; i > 0; i--) {
        if (depth > 0 && rand() % 6 == 0) {
            put("?"), chain(depth - 1), put(":"), chain(depth - 1), put(":");
            continue;
        }
        char const *operator = PICK("+", "-", "*", "/", "%", "|", "&", "^");
        put(*operator == '*' && products++ ? "+" : operator), operand(depth, 1);
    }
}

static void text(int depth)
{
    int choice = rand() % (depth > 0 ? 4 : 2);
    if (choice < 2) put(PICK("'a'", "''", "'dir/b.c'", "'~in%d~n/4'", "'~%x_%o~n~n%9~'"));
    else if (choice == 2) element("$words", 0);
    else chain(1), put("?"), text(depth - 1), put(":"), text(depth - 1), put(":");
}

static void generate(void)
{
    char const *verbs[3];
    int count = 1 + rand() % 3;
    scheme[0] = products = 0;
    put("@");
    for (int i = 0; i < count; i++) {
        put(PICK("", "f", "d/", "_", ".")), put("%");
        verbs[i] = PICK("d", "d", "d", "i", "u", "x", "X", "o", "hd", "hhu", "s", "s", "s");
        if (*verbs[i] != 's')
            put(PICK("", "", "0", "0", "-", "+", " ", "#", "#0", "+0", "-0")), put(PICK("", "1", "3", "7")), put(PICK("", "", "", ".", ".0", ".4"));
        put(verbs[i]);
    }
    put(PICK("", ".silo"));
    for (int i = 0; i < count; i++) {
        put("@");
        if (*verbs[i] == 's') text(2);
        else if (rand() % 8 == 0) element("#ints", 1);
        else chain(2);
    }
    put(PICK("", "@"));
}

int main(int argc, char **argv)
{
    int blocks[] = {0, 1, 7, 38, 1001};
    srand(1);
    for (int left = argc > 1 ? atoi(argv[1]) : 0; left > 0; left--) {
        generate();
        /* The arrays are passed in the order in which they first appear. */
        char *i = strstr(scheme, "#ints"), *w = strstr(scheme, "$words");
        DBnamescheme *ns = i && (!w || i < w) ? DBMakeNamescheme(scheme, ints, words) : DBMakeNamescheme(scheme, words, ints);
        if (!ns)
            return 1;
        printf("%s", scheme);
        for (int b = 0; b < 5; b++)
            printf("\t%s", DBGetName(ns, blocks[b]));
        printf("\n");
        DBFreeNamescheme(ns);
    }
    return 0;
}
