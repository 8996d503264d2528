//! Reads the pickle of a `state_dict` as data. It builds no object and calls nothing: the few names that
//! `torch.save` writes for tensors and dictionaries are understood here, and any other is refused.
//!
//! Containers are kept in one table and named by number, so no nesting or cycle in a file can overflow the stack.

use std::collections::HashMap;

use tokenloom_base::{Error, Result, ensure, error};

const MAX_DEPTH: usize = 32;
const MAX_ENTRIES: usize = 1 << 22;

/// A type of values, by its name in safetensors, and the bytes of one.
#[derive(Clone, Copy, Debug)]
struct Kind(&'static str, u64);

const BYTES: Kind = Kind("U8", 1);
/// Each type, by the name of its storage's class and by its own.
const KINDS: [(Kind, &str, &str); 13] = [
    (Kind("BOOL", 1), "BoolStorage", "bool"),
    (BYTES, "ByteStorage", "uint8"),
    (Kind("I8", 1), "CharStorage", "int8"),
    (Kind("I16", 2), "ShortStorage", "int16"),
    (Kind("I32", 4), "IntStorage", "int32"),
    (Kind("I64", 8), "LongStorage", "int64"),
    (Kind("F8_E4M3", 1), "", "float8_e4m3fn"),
    (Kind("F8_E5M2", 1), "", "float8_e5m2"),
    (Kind("F16", 2), "HalfStorage", "float16"),
    (Kind("BF16", 2), "BFloat16Storage", "bfloat16"),
    (Kind("F32", 4), "FloatStorage", "float32"),
    (Kind("F64", 8), "DoubleStorage", "float64"),
    (Kind("C64", 8), "ComplexFloatStorage", "complex64"),
];

/// A tensor, as a part of the storage `key`.
#[derive(Clone, Debug)]
pub struct View<'a> {
    /// Its storage.
    pub key: &'a str,
    /// As safetensors names it.
    pub dtype: &'static str,
    /// In values, as `torch.as_strided` takes it and the next two.
    pub offset: i64,
    /// Of each dimension.
    pub size: Vec<i64>,
    /// Of each dimension.
    pub stride: Vec<i64>,
}

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    /// Plain data that has no bearing on tensors.
    Other,
    Int(i64),
    Text(&'a str),
    Kind(Kind),
    Function(Function),
    Storage(&'a str, Kind),
    /// Places in `containers`. A dictionary has its keys and values in turn.
    Sequence(usize),
    Dict(usize),
    /// A place in `views`.
    Tensor(usize),
}

#[derive(Clone, Copy, Debug)]
enum Function {
    OrderedDict,
    RebuildTensor,
    RebuildParameter,
    MakeOther,
}

/// One pickle that has been read.
#[derive(Default)]
pub struct Pickle<'a> {
    /// What follows it in the file.
    pub rest: &'a [u8],
    /// The size of each storage that it names, in bytes and in values.
    pub storages: HashMap<&'a str, (u64, u64)>,
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<u64, Value<'a>>,
    containers: Vec<Vec<Value<'a>>>,
    views: Vec<View<'a>>,
}

/// The error for any fault that has no more to say.
pub fn damaged() -> Error {
    error!(Input, "it is cut or damaged; copy or save it again")
}

impl<'a> Pickle<'a> {
    /// Reads the one at the start of `bytes`.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let is_older = bytes.first().is_some_and(|&first| first != 0x80);
        ensure!(
            !is_older,
            Input,
            "it is damaged, or has a pickle protocol below 2; save it with the default one"
        );
        let mut pickle = Self { rest: bytes, ..Self::default() };
        loop {
            match pickle.take(1)?[0] {
                b'.' if pickle.stack.len() == 1 => return Ok(pickle),
                opcode => pickle.apply(opcode)?,
            }
        }
    }

    /// The strings of a pickle that is a list of them.
    pub fn texts(&self) -> Result<Vec<&'a str>> {
        let text = |value: &Value<'a>| if let Value::Text(text) = *value { Ok(text) } else { Err(damaged()) };
        self.sequence(self.stack[0])?.iter().map(text).collect()
    }

    /// Its tensors. One within nested containers has their keys in its name, as in `model.head.weight`.
    pub fn tensors(&self) -> Result<Vec<(String, &View<'a>)>> {
        ensure!(
            matches!(self.stack[0], Value::Dict(_)),
            Input,
            "it holds no dictionary; save `model.state_dict()`"
        );
        let (mut tensors, mut open, mut entries) = (Vec::new(), vec![(String::new(), self.stack[0], 0)], 0);
        while let Some((name, value, depth)) = open.pop() {
            ensure!(
                depth <= MAX_DEPTH && entries <= MAX_ENTRIES && name.len() < 1 << 10,
                Limit,
                "its dictionaries are too deep or too large; save `model.state_dict()` alone"
            );
            let mut visit = |key: &dyn std::fmt::Display, value| {
                entries += 1;
                if matches!(value, Value::Tensor(_) | Value::Dict(_) | Value::Sequence(_)) {
                    open.push((
                        if depth == 0 { key.to_string() } else { format!("{name}.{key}") },
                        value,
                        depth + 1,
                    ));
                }
            };
            match value {
                Value::Sequence(place) => {
                    (0..).zip(&self.containers[place]).for_each(|(key, &item)| visit(&key, item))
                }
                Value::Dict(place) => self.containers[place].chunks_exact(2).for_each(|pair| match pair[0] {
                    Value::Text(key) => visit(&key, pair[1]),
                    Value::Int(key) => visit(&key, pair[1]),
                    _ => visit(&"?", pair[1]),
                }),
                Value::Tensor(place) => tensors.push((name, &self.views[place])),
                _ => {}
            }
        }
        Ok(tensors)
    }

    /// The opcodes of protocols 2 to 5, as Python's `pickletools` describes them.
    fn apply(&mut self, opcode: u8) -> Result<()> {
        let value = match opcode {
            0x80 => return self.take(1).map(drop), // PROTO
            0x95 => return self.take(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'N' | 0x88 | 0x89 => Value::Other, // NONE, NEWTRUE, NEWFALSE
            b'G' => self.take(8).map(|_| Value::Other)?, // BINFLOAT
            b'C' => self.counted(1).map(|_| Value::Other)?, // SHORT_BINBYTES
            b'B' => self.counted(4).map(|_| Value::Other)?, // BINBYTES
            b'K' => Value::Int(self.number(1)? as i64),
            b'M' => Value::Int(self.number(2)? as i64),
            b'J' => Value::Int((self.number(4)? as i32).into()),
            0x8a => match self.counted(1)? {
                // LONG1. A size or an offset is never negative, and fits 63 bits.
                bytes if bytes.len() <= 8 && bytes.last() < Some(&0x80) => {
                    Value::Int(little_endian(bytes) as i64)
                }
                _ => Value::Other,
            },
            0x8c | b'U' => text(self.counted(1)?), // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => text(self.counted(4)?), // BINUNICODE, BINSTRING
            b'}' => Value::Dict(self.container(Vec::new())),
            b']' | b')' | 0x8f => Value::Sequence(self.container(Vec::new())), // EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET
            b't' | 0x85..=0x87 => {
                let items =
                    if opcode == b't' { self.pop_to_mark()? } else { self.pop(usize::from(opcode - 0x84))? };
                Value::Sequence(self.container(items))
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                // APPEND, SETITEM; APPENDS, SETITEMS, ADDITEMS
                let items = match opcode {
                    b'a' => self.pop(1)?,
                    b's' => self.pop(2)?,
                    _ => self.pop_to_mark()?,
                };
                let Some(&(Value::Sequence(place) | Value::Dict(place))) = self.stack.last() else {
                    return Err(damaged());
                };
                self.containers[place].extend(items);
                return Ok(());
            }
            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let key = match opcode {
                    b'q' => self.number(1)?,
                    b'r' => self.number(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, *self.stack.last().ok_or_else(damaged)?);
                return Ok(());
            }
            b'h' | b'j' => {
                let key = self.number(if opcode == b'h' { 1 } else { 4 })?; // BINGET, LONG_BINGET
                *self.memo.get(&key).ok_or_else(damaged)?
            }
            b'c' => global(self.line()?, self.line()?)?,
            0x93 => match self.pop(2)?[..] {
                [Value::Text(module), Value::Text(name)] => global(module, name)?, // STACK_GLOBAL
                _ => return Err(damaged()),
            },
            b'Q' => self.pop(1).and_then(|id| self.storage(id[0]))?, // BINPERSID
            b'R' => self.pop(2).and_then(|call| self.reduce(call[0], call[1]))?,
            b'b' => return self.pop(1).map(drop), // BUILD, which gives a `state_dict` its `_metadata`
            _ => return Err(damaged()),
        };
        self.stack.push(value);
        Ok(())
    }

    fn storage(&mut self, id: Value<'a>) -> Result<Value<'a>> {
        let &[
            Value::Text("storage"),
            Value::Kind(kind),
            Value::Text(key),
            _device,
            Value::Int(count @ 0..),
            ..,
        ] = self.sequence(id)?
        else {
            return Err(damaged());
        };
        self.storages.insert(key, ((count as u64).saturating_mul(kind.1), count as u64));
        Ok(Value::Storage(key, kind))
    }

    fn reduce(&mut self, function: Value<'a>, arguments: Value<'a>) -> Result<Value<'a>> {
        let Value::Function(function) = function else { return Err(damaged()) };
        Ok(match (function, self.sequence(arguments)?) {
            (Function::MakeOther, _) => Value::Other,
            (Function::OrderedDict, []) => Value::Dict(self.container(Vec::new())),
            (Function::OrderedDict, &[Value::Sequence(pairs)]) => self.dict_of(pairs)?,
            (Function::RebuildParameter, &[tensor @ Value::Tensor(_), ..]) => tensor,
            (
                Function::RebuildTensor,
                &[Value::Storage(key, kind), Value::Int(offset), size, stride, ref rest @ ..],
            ) => {
                // A last dictionary, after that of the hooks, says that the values are negated or conjugated.
                let has_flags = rest.len() > 2 && matches!(rest.last(), Some(Value::Dict(_)));
                ensure!(
                    !has_flags,
                    Input,
                    "a tensor is a negated or conjugated view; resolve it before saving"
                );
                // Version 3 has an untyped storage, and the type among its later arguments.
                let kind = if let Some(&Value::Kind(own)) = rest.get(2) { own } else { kind };
                self.views.push(View {
                    key,
                    dtype: kind.0,
                    offset,
                    size: self.integers(size)?,
                    stride: self.integers(stride)?,
                });
                Value::Tensor(self.views.len() - 1)
            }
            _ => return Err(damaged()),
        })
    }

    /// Python 2 pickles an `OrderedDict` as a list of pairs. That is emptied, so that memory stays linear in the file.
    fn dict_of(&mut self, pairs: usize) -> Result<Value<'a>> {
        let mut items = Vec::new();
        for pair in std::mem::take(&mut self.containers[pairs]) {
            let &[key, value] = self.sequence(pair)? else { return Err(damaged()) };
            items.extend([key, value]);
        }
        Ok(Value::Dict(self.container(items)))
    }

    fn sequence(&self, value: Value<'a>) -> Result<&[Value<'a>]> {
        if let Value::Sequence(place) = value { Ok(&self.containers[place]) } else { Err(damaged()) }
    }

    fn integers(&self, value: Value<'a>) -> Result<Vec<i64>> {
        let integer =
            |value: &Value| if let Value::Int(number) = *value { Ok(number) } else { Err(damaged()) };
        let values = Some(self.sequence(value)?).filter(|values| values.len() <= 64).ok_or_else(damaged)?;
        values.iter().map(integer).collect()
    }

    fn container(&mut self, items: Vec<Value<'a>>) -> usize {
        self.containers.push(items);
        self.containers.len() - 1
    }

    fn pop(&mut self, count: usize) -> Result<Vec<Value<'a>>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or_else(damaged)?))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Value<'a>>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop(count.ok_or_else(damaged)?)
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(damaged)
    }

    fn number(&mut self, bytes: usize) -> Result<u64> {
        self.take(bytes).map(little_endian)
    }

    /// Bytes that follow their count, which takes `count_bytes`.
    fn counted(&mut self, count_bytes: usize) -> Result<&'a [u8]> {
        self.number(count_bytes).and_then(|count| self.take(count as usize))
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self.rest.iter().take(256).position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        str::from_utf8(&self.take(length + 1)?[..length]).map_err(|_| damaged())
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Other, Value::Text)
}

fn global(module: &str, name: &str) -> Result<Value<'static>> {
    let kind = KINDS.iter().find(|(_, storage, own)| module == "torch" && [*storage, *own].contains(&name));
    Ok(match (module, name, kind) {
        (_, _, Some(&(kind, ..))) => Value::Kind(kind),
        ("torch.storage", "UntypedStorage", _) => Value::Kind(BYTES),
        ("collections", "OrderedDict", _) => Value::Function(Function::OrderedDict),
        ("torch._utils", "_rebuild_tensor_v2" | "_rebuild_tensor_v3", _) => {
            Value::Function(Function::RebuildTensor)
        }
        ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state", _) => {
            Value::Function(Function::RebuildParameter)
        }
        ("torch", "Size" | "device", _)
        | ("_codecs", "encode", _)
        | ("collections", "Counter", _)
        | ("builtins" | "__builtin__", "set" | "bytes" | "bytearray" | "complex", _) => {
            Value::Function(Function::MakeOther)
        }
        _ => {
            return Err(error!(
                Input,
                "it needs Python's `{}.{}`, and no pickled code is run; save `model.state_dict()` alone",
                module.escape_debug(),
                name.escape_debug()
            ));
        }
    })
}
