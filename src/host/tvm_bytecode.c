// Plans what Relax's virtual machine would do. With fixed shapes its bytecode is a straight line
// that allocates tensors and calls kernels, so it can be followed here.
#include "host/drivers.h"

enum { OPCODE_CALL = 1, OPCODE_RETURN };
enum { IN_REGISTER, IMMEDIATE, IN_POOL };
enum { FUNCTION_BYTECODE = 1, FUNCTION_COMPILED };
enum { NO_STORAGE = -1, MAX_REGISTERS = 1 << 20 };

typedef enum { ITEM_NONE, ITEM_NUMBER, ITEM_TYPE, ITEM_SHAPE, ITEM_TENSOR, ITEM_TUPLE } ItemKind;

// What a register or the pool of constants holds. A storage is a tensor of bytes.
typedef struct {
    ItemKind kind;
    int64_t number; // for a tuple, where its members start
    size_t member_count;
    PlanTensor tensor;
    int storage;
} Item;

typedef struct {
    Text name;
    uint64_t kind, start, argument_count, register_count;
    Reader argument_names;
} Function;

typedef struct {
    PlanTensor bytes;
    int users;
} Storage;

typedef struct {
    Host *host;
    Error *error;
    LIST(Function) functions;
    LIST(Item) pool, registers, arguments, members;
    LIST(Storage) storages;
    Reader offsets, code;
    const Function *main;
} Machine;

static bool is_damaged(const Machine *machine) {
    return error_set(machine->error, ERROR_INPUT, "%s is damaged: its bytecode cannot be read",
                     code_label(machine->host));
}

static bool cannot_follow(const Machine *machine, Text what) {
    machine->host->needs_own_host = true;
    return error_set(machine->error, ERROR_INPUT,
                     "the bytecode of %s uses %.*s, which needs TVM's runtime; supply a program "
                     "that runs it",
                     code_label(machine->host), TEXT_SHOWN(what));
}

#define TEXT(literal) ((Text){literal, sizeof(literal) - 1})

static bool read_functions(Machine *machine, Reader *reader) {
    for (uint64_t count = reader_count(reader, 8); count > 0; count--) {
        Function function = {.kind = reader_number(reader, 4)};
        function.name = reader_text(reader);
        function.start = reader_number(reader, 8);
        reader_skip(reader, 1, 8);
        function.argument_count = reader_number(reader, 8);
        function.register_count = reader_number(reader, 8);
        uint64_t names = reader_count(reader, 8);
        function.argument_names = *reader;
        while (names-- > 0)
            reader_text(reader);
        if (!list_push(&machine->functions, function))
            return error_no_memory(machine->error);
    }
    return true;
}

static bool read_constant(Machine *machine, Reader *reader, Item *item) {
    enum { INT = 1, FLOAT = 3, TYPE = 5, STRING = 65, SHAPE = 69, TENSOR = 70 };
    Parameter parameter;
    *item = (Item){.storage = NO_STORAGE};
    switch (reader_number(reader, 4)) {
    case INT:
        item->kind = ITEM_NUMBER;
        item->number = (int64_t)reader_number(reader, 8);
        return true;
    case FLOAT: return reader_skip(reader, 1, 8) || is_damaged(machine);
    case STRING: return reader_text(reader).text;
    case TYPE:
        item->kind = ITEM_TYPE;
        item->tensor.type.code = (uint8_t)reader_number(reader, 1);
        item->tensor.type.bits = (uint8_t)reader_number(reader, 1);
        item->tensor.type.lanes = (uint16_t)reader_number(reader, 2);
        return true;
    case SHAPE:
        item->kind = ITEM_SHAPE;
        for (uint64_t rank = reader_count(reader, 8); rank > 0; rank--) {
            if (item->tensor.rank == PLAN_MAX_RANK)
                return is_damaged(machine);
            item->tensor.dims[item->tensor.rank++] = (int64_t)reader_number(reader, 8);
        }
        return true;
    case TENSOR:
        if (!tvm_read_tensor(reader, machine->host->linked, &parameter, machine->error))
            return false;
        item->kind = ITEM_TENSOR;
        item->tensor = parameter.tensor;
        return machine->host->only_describes ||
               plan_add_weights(&machine->host->plan, &item->tensor, parameter.file, parameter.data,
                                machine->error);
    default: return is_damaged(machine);
    }
}

static Reader read_words(Reader *reader) {
    uint64_t count = reader_count(reader, 8);
    return (Reader){.at = reader_skip(reader, count, 8), .left = 8 * count};
}

static bool read_executable(Machine *machine, Reader *reader) {
    uint64_t version = reader_number(reader, 8) - TVM_BYTECODE_MAGIC;
    reader_text(reader);
    if (version > 1)
        return cannot_follow(machine, TEXT("an unknown format"));
    if (!read_functions(machine, reader))
        return false;
    for (uint64_t scopes = version > 0 ? reader_count(reader, 16) : 0; scopes > 0; scopes--) {
        reader_skip(reader, 1, 8);
        reader_text(reader);
    }
    Item item;
    for (uint64_t count = reader_count(reader, 4); count > 0; count--)
        if (!read_constant(machine, reader, &item) ||
            !(list_push(&machine->pool, item) || error_no_memory(machine->error)))
            return false;
    machine->offsets = read_words(reader);
    machine->code = read_words(reader);
    return !reader->is_short || is_damaged(machine);
}

static void count_user(Machine *machine, const Item *item, int change) {
    if (item->kind == ITEM_TENSOR && item->storage != NO_STORAGE)
        machine->storages.items[item->storage].users += change;
}

// Takes the smallest free storage that is large enough, as the machine's pool would.
static bool allocate(Machine *machine, uint64_t size, Item *result) {
    int best = NO_STORAGE;
    for (int i = 0; (size_t)i < machine->storages.count; i++) {
        const Storage *storage = &machine->storages.items[i];
        if (storage->users == 0 && storage->bytes.size >= size &&
            (best == NO_STORAGE || storage->bytes.size < machine->storages.items[best].bytes.size))
            best = i;
    }
    if (best == NO_STORAGE) {
        Storage storage = {.bytes.size = size};
        plan_allocate(&machine->host->plan, &storage.bytes);
        best = (int)machine->storages.count;
        if (!list_push(&machine->storages, storage))
            return error_no_memory(machine->error);
    }
    *result =
        (Item){.kind = ITEM_TENSOR, .tensor = machine->storages.items[best].bytes, .storage = best};
    return true;
}

// An argument of the current call, or an empty item if it is of another kind.
static Item argument(const Machine *machine, size_t index, ItemKind kind) {
    return index < machine->arguments.count && machine->arguments.items[index].kind == kind
               ? machine->arguments.items[index]
               : (Item){.storage = NO_STORAGE};
}

static bool view(Machine *machine, Item base, int64_t offset, Item shape, DataType type,
                 Item *result) {
    *result = base;
    result->tensor = shape.tensor;
    result->tensor.type = type;
    result->tensor.area = base.tensor.area;
    result->tensor.offset = base.tensor.offset + (uint64_t)offset;
    if (!base.kind || !shape.kind)
        return cannot_follow(machine, TEXT("shapes that vary"));
    return (tensor_set_size(&result->tensor) && (uint64_t)offset <= base.tensor.size &&
            result->tensor.size <= base.tensor.size - (uint64_t)offset) ||
           is_damaged(machine);
}

// The checks of an input, which come before its uses, give its type and then its shape.
static bool learn_input(Machine *machine, size_t number, bool is_shape) {
    Item *input = &machine->registers.items[number];
    PlanTensor *tensor = &input->tensor;
    if (!is_shape) {
        tensor->type = argument(machine, 2, ITEM_TYPE).tensor.type;
        return true;
    }
    int64_t rank = argument(machine, 2, ITEM_NUMBER).number;
    if (rank < 0 || rank > PLAN_MAX_RANK)
        return is_damaged(machine);
    for (tensor->rank = 0; tensor->rank < rank; tensor->rank++) {
        if (argument(machine, 3 + 2 * (size_t)tensor->rank, ITEM_NUMBER).number != 0)
            return cannot_follow(machine, TEXT("shapes that vary"));
        tensor->dims[tensor->rank] =
            argument(machine, 4 + 2 * (size_t)tensor->rank, ITEM_NUMBER).number;
    }
    if (!tensor_set_size(tensor))
        return is_damaged(machine);
    input->kind = ITEM_TENSOR;
    RunPlan *plan = &machine->host->plan;
    plan_allocate(plan, tensor);
    Reader names = machine->main->argument_names;
    Text name = reader_text(&names);
    for (size_t i = 0; i < number; i++)
        name = reader_text(&names);
    char plain[MAX_NAME];
    snprintf(plain, sizeof plain, "%.*s", (int)(name.length % MAX_NAME), name.text);
    return plan_add_port(plan, &plan->inputs, tensor, plain, true, machine->error);
}

// A tuple keeps its members' storage for good.
static bool make_tuple(Machine *machine, Item *result) {
    *result = (Item){.kind = ITEM_TUPLE,
                     .number = (int64_t)machine->members.count,
                     .member_count = machine->arguments.count};
    FOR_EACH (const Item *, member, &machine->arguments) {
        count_user(machine, member, 1);
        if (!list_push(&machine->members, *member))
            return error_no_memory(machine->error);
    }
    return true;
}

static bool call_kernel(Machine *machine, Text name) {
    char symbol[MAX_NAME];
    snprintf(symbol, sizeof symbol, "__tvm_ffi_%.*s", (int)(name.length % MAX_NAME), name.text);
    const Symbol *kernel = elf_image_symbol(&machine->host->linked->image, symbol);
    if (!kernel)
        return cannot_follow(machine, name);
    bool ok = plan_add_call(&machine->host->plan, kernel, machine->error);
    for (size_t i = 0; ok && i < machine->arguments.count; i++)
        ok = machine->arguments.items[i].kind == ITEM_TENSOR
                 ? plan_add_argument(&machine->host->plan, &machine->arguments.items[i].tensor,
                                     machine->error)
                 : cannot_follow(machine, TEXT("shapes that vary"));
    return ok;
}

// `open_input` is the register of the first argument, if that is an input with no shape yet.
static bool call(Machine *machine, Text name, size_t open_input, Item *result) {
    Item first = argument(machine, 0, ITEM_TENSOR);
    bool is_match = text_is(name, "vm.builtin.match_shape");
    if (is_match || text_is(name, "vm.builtin.check_tensor_info"))
        return open_input == SIZE_MAX || learn_input(machine, open_input, is_match);
    if (text_is(name, "vm.builtin.null_value"))
        return true;
    if (text_is(name, "vm.builtin.alloc_storage")) {
        Item bytes = argument(machine, 1, ITEM_SHAPE);
        bytes.tensor.type = argument(machine, 3, ITEM_TYPE).tensor.type;
        return bytes.kind && tensor_set_size(&bytes.tensor)
                   ? allocate(machine, bytes.tensor.size, result)
                   : cannot_follow(machine, TEXT("shapes that vary"));
    }
    if (text_is(name, "vm.builtin.alloc_tensor"))
        return view(machine, first, argument(machine, 1, ITEM_NUMBER).number,
                    argument(machine, 2, ITEM_SHAPE), argument(machine, 3, ITEM_TYPE).tensor.type,
                    result);
    if (text_is(name, "vm.builtin.reshape"))
        return view(machine, first, 0, argument(machine, 1, ITEM_SHAPE), first.tensor.type, result);
    if (text_is(name, "vm.builtin.shape_of") && first.kind) {
        *result = (Item){.kind = ITEM_SHAPE, .tensor = first.tensor, .storage = NO_STORAGE};
        return true;
    }
    if (text_is(name, "vm.builtin.make_tuple"))
        return make_tuple(machine, result);
    if (text_is(name, "vm.builtin.tuple_getitem")) {
        Item tuple = argument(machine, 0, ITEM_TUPLE);
        size_t index = (size_t)argument(machine, 1, ITEM_NUMBER).number;
        if (index >= tuple.member_count)
            return is_damaged(machine);
        *result = machine->members.items[(size_t)tuple.number + index];
        return true;
    }
    if (text_is(name, "vm.builtin.copy") && machine->arguments.count == 1) {
        *result = machine->arguments.items[0];
        return true;
    }
    return machine->host->only_describes || call_kernel(machine, name);
}

static bool run_call(Machine *machine, Reader *words) {
    uint64_t target = reader_number(words, 8);
    uint64_t function = reader_number(words, 8);
    size_t open_input = SIZE_MAX;
    machine->arguments.count = 0;
    for (uint64_t count = reader_count(words, 8); count > 0; count--) {
        uint64_t word = reader_number(words, 8);
        int64_t value = (int64_t)(word << 8) >> 8;
        Item item = {.kind = word >> 56 == IMMEDIATE ? ITEM_NUMBER : ITEM_NONE, .number = value};
        if (word >> 56 == IN_POOL && (size_t)value < machine->pool.count)
            item = machine->pool.items[value];
        if (word < machine->registers.count)
            item = machine->registers.items[word];
        if (machine->arguments.count == 0 && word < machine->main->argument_count && !item.kind)
            open_input = word;
        if (!list_push(&machine->arguments, item))
            return error_no_memory(machine->error);
    }
    Item result = {.storage = NO_STORAGE};
    if (words->is_short || function >= machine->functions.count)
        return is_damaged(machine);
    if (!call(machine, machine->functions.items[function].name, open_input, &result))
        return false;
    if (target < machine->registers.count) {
        count_user(machine, &result, 1);
        count_user(machine, &machine->registers.items[target], -1);
        machine->registers.items[target] = result;
    }
    return true;
}

static bool add_outputs(Machine *machine, const Item *result) {
    RunPlan *plan = &machine->host->plan;
    bool is_tuple = result->kind == ITEM_TUPLE;
    for (size_t i = 0; i < (is_tuple ? result->member_count : 1); i++) {
        const Item *item = is_tuple ? &machine->members.items[(size_t)result->number + i] : result;
        if (item->kind != ITEM_TENSOR)
            return cannot_follow(machine, TEXT("a result that is no tensor"));
        if (!plan_add_port(plan, &plan->outputs, &item->tensor, "", true, machine->error))
            return false;
    }
    return true;
}

// The function that --entry names, or else `main`, or else the only one.
static bool choose_main(Machine *machine) {
    bool takes_any = machine->host->only_describes;
    const char *entry = takes_any ? NULL : machine->host->request->entry;
    const Function *first = NULL;
    char names[300] = "";
    size_t count = 0;
    FOR_EACH (const Function *, function, &machine->functions) {
        if (function->kind != FUNCTION_BYTECODE && function->kind != FUNCTION_COMPILED)
            continue;
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s%.*s", count++ ? ", " : "",
                 TEXT_SHOWN(function->name));
        first = first ? first : function;
        machine->main = text_is(function->name, entry ? entry : "main") ? function : machine->main;
    }
    if (!machine->main && !entry && (count <= 1 || takes_any))
        machine->main = first;
    else if (!machine->main)
        return error_set(machine->error, ERROR_INPUT,
                         "%s has the functions %s; --entry NAME picks one",
                         code_label(machine->host), names);
    return true;
}

static bool run_main(Machine *machine) {
    const Function *main = machine->main;
    if (main && main->kind == FUNCTION_COMPILED)
        return cannot_follow(machine,
                             TEXT("a main function in machine code (exec_mode \"compiled\")"));
    if (!main || main->register_count > MAX_REGISTERS ||
        main->argument_count > main->register_count)
        return is_damaged(machine);
    while (machine->registers.count < main->register_count)
        if (!list_push(&machine->registers, (Item){.storage = NO_STORAGE}))
            return error_no_memory(machine->error);
    for (reader_skip(&machine->offsets, main->start, 8);;) {
        Reader words = machine->code;
        reader_skip(&words, reader_number(&machine->offsets, 8), 8);
        uint64_t opcode = reader_number(&words, 8);
        if (machine->offsets.is_short || words.is_short)
            return is_damaged(machine);
        if (opcode == OPCODE_RETURN) {
            uint64_t result = reader_number(&words, 8);
            return result < machine->registers.count
                       ? add_outputs(machine, &machine->registers.items[result])
                       : is_damaged(machine);
        }
        if (!(opcode == OPCODE_CALL ? run_call(machine, &words)
                                    : cannot_follow(machine, TEXT("branches"))))
            return false;
    }
}

bool tvm_bytecode_plan(Host *host, Reader reader, Error *error) {
    Machine machine = {.host = host, .error = error};
    host->plan.header.convention = CALL_FFI;
    bool ok = read_executable(&machine, &reader) && choose_main(&machine) && run_main(&machine);
    list_free(&machine.functions);
    list_free(&machine.pool);
    list_free(&machine.registers);
    list_free(&machine.arguments);
    list_free(&machine.members);
    list_free(&machine.storages);
    return ok;
}
