// A large dense layer goes from its runs of products straight into its matrix. Listed one by one,
// the products would take several times the memory of the weights.
#include "expr/digest.h"
#include "lift/contraction.h"

// A smaller matrix is left to dense.c. The weights of neighbouring rows may lie side by side, so a
// band of rows is read at a time.
enum { LARGE_MATRIX = 1 << 20, BAND = 16 };

typedef struct {
    Lifter *lifter;
    const Sums *sums;
    const Runs *runs;
    uint32_t width;
    Product *products; // of one sum
    Tag *operand;
    Tag lowest;
    uint32_t span;
    uint32_t *columns; // plus one, by element from `lowest` on
    uint8_t *is_taken; // a bit for each constant
} Matrix;

static uint32_t known_count(const Sums *sums, const Runs *runs, size_t sum) {
    uint32_t count = sums_known(sums, sum);
    for (uint32_t i = runs ? runs->starts[sum] : 0; runs && i < runs->starts[sum + 1]; i++)
        count += runs->runs[i].count;
    return count;
}

static void list_products(const Sums *sums, const Runs *runs, size_t sum, Product *products) {
    FOR_EACH_PRODUCT (sums, sum, i)
        *products++ = sums->products[i];
    for (uint32_t i = runs ? runs->starts[sum] : 0; runs && i < runs->starts[sum + 1]; i++) {
        ProductRun run = runs->runs[i];
        for (uint32_t k = 0; k < run.count; k++)
            *products++ = (Product){run.first.x + k * run.step.x, run.first.w + k * run.step.w};
    }
}

static void choose_columns(Matrix *matrix, size_t sum) {
    Lifter *lifter = matrix->lifter;
    matrix->products = scratch(lifter, Product, matrix->width);
    matrix->operand = scratch(lifter, Tag, matrix->width);
    list_products(matrix->sums, matrix->runs, sum, matrix->products);
    dense_columns(lifter, matrix->products, matrix->width, matrix->operand);
    Tag highest = matrix->lowest = matrix->operand[0];
    for (uint32_t i = 0; i < matrix->width; i++) {
        matrix->lowest = (Tag)min_of(matrix->lowest, matrix->operand[i]);
        highest = (Tag)max_of(highest, matrix->operand[i]);
    }
    matrix->span = highest - matrix->lowest + 1;
    matrix->columns = scratch(lifter, uint32_t, matrix->span);
    for (uint32_t i = 0; i < matrix->width; i++)
        matrix->columns[matrix->operand[i] - matrix->lowest] = i + 1;
}

// False unless the sum has one weight for each column.
static bool read_row(const Matrix *matrix, size_t sum, Tag *weights) {
    if (matrix->sums->totals[sum] != matrix->width)
        return false;
    list_products(matrix->sums, matrix->runs, sum, matrix->products);
    memset(weights, 0, matrix->width * sizeof *weights);
    for (uint32_t i = 0; i < matrix->width; i++) {
        uint32_t index = matrix->products[i].x - matrix->lowest;
        uint32_t column = index < matrix->span ? matrix->columns[index] : 0;
        if (column == 0 || weights[column - 1] != TAG_ZERO)
            return false;
        weights[column - 1] = matrix->products[i].w;
    }
    return true;
}

static void copy_band(const Matrix *matrix, const Tag *weights, size_t height, Value *value,
                      size_t first) {
    enum { PIECE = 64 }; // columns whose weights stay in the cache
    const Formula *formula = matrix->lifter->formula;
    size_t width = matrix->width;
    for (size_t left = 0; left < width; left += PIECE) {
        size_t right = (size_t)min_of((int64_t)(left + PIECE), (int64_t)width);
        for (size_t start = 0; start < height * width; start += width) {
            for (size_t k = start + left; k < start + right; k++) {
                constant_copy(formula, weights[k], value, first + k);
                matrix->is_taken[weights[k] / 8] |= (uint8_t)(1 << weights[k] % 8);
            }
        }
    }
}

// `rows` are sums, keyed by their row of the matrix.
static void emit(Matrix *matrix, Keyed *rows, size_t count, size_t height, Tag *results) {
    Lifter *lifter = matrix->lifter;
    size_t width = matrix->width;
    Tag *band = scratch(lifter, Tag, BAND * width);
    Tag *weights = band;
    Tag *first_column = scratch(lifter, Tag, height);
    ValueId inputs[2] = {view_build(lifter, matrix->operand, SHAPE(1, (int64_t)width), NULL)};
    Value *value =
        lifter_constant(lifter, lifter->type, SHAPE((int64_t)height, (int64_t)width), &inputs[1]);
    FOR_EACH_GROUP (lifter, copies, rows, count) {
        size_t row = copies.items[0].key;
        weights = band + row % BAND * width;
        read_row(matrix, copies.items[0].item, weights);
        first_column[row] = weights[0];
        if ((row + 1) % BAND == 0 || row + 1 == height)
            copy_band(matrix, band, row % BAND + 1, value, (row - row % BAND) * width);
    }
    constants_describe_matrix(lifter, weights, first_column, value);
    Tag element = lifter_elements(lifter, lifter_node(lifter, OP_GEMM, inputs, 2, NULL), false);
    for (size_t i = 0; i < count; i++)
        results[rows[i].item] = element + (Tag)rows[i].key;
}

static uint32_t row_digest(const Matrix *matrix, size_t sum, Tag *weights) {
    read_row(matrix, sum, weights);
    DigestSeed seed = matrix->lifter->formula->seed;
    uint32_t digest = 0;
    for (uint32_t i = 0; i < matrix->width; i++)
        digest += DIGEST_OF_TAG(seed, matrix->operand[i]) * DIGEST_OF_TAG(seed, weights[i]);
    return digest;
}

// Sums with the same first weight are copies of one row only if their other weights agree too.
// Keys the rows by their numbers, and returns how many there are.
static size_t number_rows(const Matrix *matrix, Keyed *rows, size_t count, Tag *weights) {
    size_t height = 0;
    FOR_EACH_GROUP (matrix->lifter, alike, rows, count) {
        for (size_t i = 0; alike.count > 1 && i < alike.count; i++)
            alike.items[i].key = row_digest(matrix, alike.items[i].item, weights);
        keyed_number_groups(matrix->lifter, alike.items, alike.count);
        FOR_EACH_GROUP (matrix->lifter, copies, alike.items, alike.count) {
            for (size_t i = 0; i < copies.count; i++)
                copies.items[i].key = height;
            height++;
        }
    }
    return height;
}

static void lift_matrix(Matrix *matrix, size_t widest, Tag *results) {
    Lifter *lifter = matrix->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    const Sums *sums = matrix->sums;
    choose_columns(matrix, widest);
    Tag *weights = scratch(lifter, Tag, matrix->width);
    Keyed *rows = scratch(lifter, Keyed, sums->count);
    size_t count = 0;
    for (size_t i = 0; i < sums->count; i++)
        if (read_row(matrix, i, weights))
            rows[count++] = (Keyed){constant_rank(lifter->formula, weights[0]), (uint32_t)i};
    size_t height = number_rows(matrix, rows, count, weights);
    if (height * matrix->width < LARGE_MATRIX)
        return;
    matrix->is_taken = scratch(lifter, uint8_t, lifter->formula->constants.count * TAG_BLOCK / 8);
    emit(matrix, rows, count, height, results);
    for (size_t i = 0; i < sums->count; i++) {
        Tag weight = sums->totals[i] ? sums->products[sums->starts[i]].w : TAG_ZERO;
        if (results[i] == TAG_ZERO && matrix->is_taken[weight / 8] >> weight % 8 & 1)
            results[i] = unlifted(UNLIFTED_UNFINISHED);
    }
}

Sums runs_lift(Lifter *lifter, const Sums *sums, const Runs *runs, Tag *results) {
    size_t widest = 0;
    bool is_whole = true;
    for (size_t i = 0; i < sums->count; i++) {
        is_whole &= known_count(sums, runs, i) == sums->totals[i];
        widest = sums->totals[i] > sums->totals[widest] ? i : widest;
    }
    if (is_whole)
        lift_matrix(&(Matrix){lifter, sums, runs, .width = sums->totals[widest]}, widest, results);
    return sums_pick(lifter, sums, runs, results, TAG_ZERO);
}

Sums sums_pick(Lifter *lifter, const Sums *sums, const Runs *runs, const Tag *results, Tag wanted) {
    uint32_t *starts = scratch(lifter, uint32_t, sums->count + 1);
    uint32_t *totals = scratch(lifter, uint32_t, sums->count);
    for (size_t i = 0; i < sums->count; i++) {
        starts[i + 1] = starts[i] + (results[i] == wanted ? known_count(sums, runs, i) : 0);
        totals[i] = results[i] == wanted ? sums->totals[i] : 0;
    }
    Product *products = scratch(lifter, Product, starts[sums->count]);
    for (size_t i = 0; i < sums->count; i++)
        if (results[i] == wanted)
            list_products(sums, runs, i, products + starts[i]);
    return (Sums){sums->count, starts, products, totals, sums->places, sums->elided, sums->factors};
}
