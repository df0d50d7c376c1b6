//! Checks the bytes of a whole value by its [`Schema`], and finds the path to what is wrong with
//! them, such as `Scene.meshes[3].name`.
//!
//! The fast walks keep no path, so this also runs after one of them has failed.

use std::ops::Range;

use nestra_engine::walk::{Element, Problem};
use nestra_engine::{Claims, HostMirror};

use super::impls::{enums, header, not_utf8};
use super::layouts::Strip;
use super::schema::{Id, Part, Schema, Shape};
use super::{Owner, Pools};

/// A longer path loses its middle.
const MAX_STEPS: usize = 24;

/// What is wrong, and the path to it from the root.
pub(crate) struct Flaw {
    pub path: String,
    pub problem: Problem,
}

/// How many values of the root type there are.
#[derive(Clone, Copy)]
pub(crate) enum Root {
    One,
    Many(usize),
}

/// Checks all that `root`, at `offset`, leads to, and tells for each object of each pool whether it is reached.
pub(crate) fn check(
    schema: &Schema,
    image: &HostMirror,
    pools: &Pools,
    root: Root,
    offset: usize,
) -> Result<Vec<Vec<bool>>, Flaw> {
    let start = |keep_path| Checker {
        schema,
        image,
        claims: image.claims(),
        pools,
        reached: pools.iter().map(|pool| vec![false; pool.count]).collect(),
        stack: Vec::new(),
        keep_path,
    };
    let mut quick = start(false);
    let Err(problem) = quick.walk(root, offset) else {
        return Ok(quick.reached);
    };
    let mut again = start(true);
    let problem = again.walk(root, offset).err().unwrap_or(problem);
    Err(Flaw {
        path: again.path(),
        problem,
    })
}

/// A value whose parts are being checked.
struct Open<'a> {
    within: Within<'a>,
    /// The offset of the value, or of the run.
    start: usize,
    /// The next part, and the one after the last.
    next: Range<usize>,
}

enum Within<'a> {
    Parts(&'a [Part]),
    Run(Id),
    /// Those of a layout that need a check.
    Strips(Box<[Strip<'a>]>),
    Strip(Box<Strip<'a>>),
}

struct Checker<'a> {
    schema: &'a Schema,
    image: &'a HostMirror,
    claims: Claims,
    pools: &'a Pools,
    reached: Vec<Vec<bool>>,
    stack: Vec<Open<'a>>,
    /// Otherwise a value leaves the stack with its last part, and a list takes no room.
    keep_path: bool,
}

impl<'a> Checker<'a> {
    fn walk(&mut self, root: Root, offset: usize) -> Result<(), Problem> {
        let size = self.schema.nodes[0].element.size;
        for pool in self.pools.iter() {
            self.claims.take(pool.bytes());
        }
        match root {
            Root::One => {
                self.claims.take(offset..offset + size);
                self.visit(0, offset)?;
            }
            Root::Many(count) => {
                self.claims.take(offset..offset + count * size);
                self.open_run(0, offset, count);
            }
        }
        while let Some(open) = self.stack.last_mut() {
            let Some(index) = open.next.next() else {
                self.stack.pop();
                continue;
            };
            let (node, offset) = match &open.within {
                Within::Parts(parts) => (parts[index].node, parts[index].offset),
                &Within::Run(of) => (of, index * self.schema.nodes[of].element.size),
                Within::Strip(strip) => (strip.node, index * strip.step),
                Within::Strips(strips) => {
                    let strip = strips[index];
                    self.open(Within::Strip(strip.into()), strip.start, 0..strip.len);
                    continue;
                }
            };
            let offset = open.start + offset;
            if open.next.is_empty() && !self.keep_path {
                self.stack.pop();
            }
            self.visit(node, offset)?;
        }
        Ok(())
    }

    /// Checks the value at `offset` itself, and opens it if it has parts.
    fn visit(&mut self, mut id: Id, mut offset: usize) -> Result<(), Problem> {
        let (schema, image) = (self.schema, self.image);
        loop {
            let node = &schema.nodes[id];
            if node.plain {
                return Ok(());
            }
            let bytes = |len: usize| image.at(offset..offset + len);
            let size = node.element.size;
            match &node.shape {
                Shape::Numbers => {}
                Shape::Checked(check) => check(bytes(size)).map_or(Ok(()), Err)?,
                Shape::Tags(discriminants) => {
                    let known = enums::position(discriminants, bytes(size));
                    known.ok_or_else(|| enums::no_variant(bytes(size), node.rust_name))?;
                }
                Shape::Text => {
                    let (address, len) = header(bytes(size));
                    if len > 0 {
                        let byte = Element::leaf(1, 1);
                        let text = image.claim(&self.claims, address, len, byte)?;
                        str::from_utf8(text).map_err(not_utf8)?;
                    }
                }
                Shape::Sequence(of) => {
                    let (address, len) = header(bytes(size));
                    if len > 0 {
                        let start = self.claim(address, len, schema.nodes[*of].element)?;
                        self.open_run(*of, start, len);
                    }
                }
                Shape::Laid(laid) => {
                    let mut strips = Vec::new();
                    let claim = |address, len, element| self.claim(address, len, element);
                    let keep = |strip: Strip<'a>| {
                        strips.extend((!schema.nodes[strip.node].plain).then_some(strip))
                    };
                    laid.strips(schema, image, bytes(size), claim, keep)?;
                    let all = 0..strips.len();
                    self.open(Within::Strips(strips.into()), 0, all);
                }
                Shape::Array(of, len) => self.open_run(*of, offset, *len),
                Shape::Record(parts) => self.open(Within::Parts(parts), offset, 0..parts.len()),
                Shape::Choice(tag_bytes, variants) => {
                    let tag = enums::read_tag(bytes(*tag_bytes)) as usize;
                    if tag >= variants.len() {
                        return Err(enums::no_variant(bytes(*tag_bytes), node.rust_name));
                    }
                    self.open(Within::Parts(variants), offset, tag..tag + 1);
                }
                &Shape::Pointer {
                    owner,
                    to,
                    nullable,
                } => {
                    let address = enums::read_tag(bytes(8)) as u64;
                    if let Some(target) = self.follow(address, owner, to, nullable)? {
                        (id, offset) = (to, target);
                        continue;
                    }
                }
            }
            return Ok(());
        }
    }

    /// The offset of a pointer's target, if that is yet to be checked.
    fn follow(
        &mut self,
        address: u64,
        owner: Owner,
        to: Id,
        nullable: bool,
    ) -> Result<Option<usize>, Problem> {
        match owner {
            _ if address == 0 && nullable => Ok(None),
            _ if address == 0 => Err(Problem::Value("it is null, and is no `Option`".into())),
            Owner::Box => self
                .claim(address, 1, self.schema.nodes[to].element)
                .map(Some),
            Owner::Strong(class) | Owner::Weak(class) => {
                let Some((pool, index)) = self.pools.find(class, address) else {
                    return Err(Problem::Value(format!(
                        "its pointer {address:#x} is to none of the upload's shared values of its type"
                    )));
                };
                let known = std::mem::replace(&mut self.reached[pool][index], true);
                Ok((!known).then(|| self.pools[pool].offset_of(index)))
            }
        }
    }

    fn claim(&self, address: u64, len: usize, element: Element) -> Result<usize, Problem> {
        let bytes = self.image.claim(&self.claims, address, len, element)?;
        Ok(self.image.offset_of(bytes.as_ptr().addr()))
    }

    fn open_run(&mut self, of: Id, start: usize, len: usize) {
        if !self.schema.nodes[of].plain {
            self.open(Within::Run(of), start, 0..len);
        }
    }

    fn open(&mut self, within: Within<'a>, start: usize, next: Range<usize>) {
        self.stack.push(Open {
            within,
            start,
            next,
        });
    }

    /// The path to the value that was visited last.
    fn path(&self) -> String {
        let steps = self
            .stack
            .iter()
            .map(|open| (&open.within, open.next.start - 1));
        let steps = steps.filter(|step| match *step {
            (Within::Parts(parts), at) => !parts[at].name.is_empty(),
            (within, _) => !matches!(within, Within::Strips(_)),
        });
        let (count, half) = (steps.clone().count(), MAX_STEPS / 2);
        let words = steps.enumerate().map(|(number, step)| match step {
            _ if count > MAX_STEPS && number == half => {
                format!(" … {} more steps … ", count - MAX_STEPS)
            }
            _ if number > half && number + half < count => String::new(),
            (Within::Parts(parts), at) => format!(".{}", parts[at].name),
            (Within::Strip(strip), at) => strip.path(at),
            (_, at) => format!("[{at}]"),
        });
        words.collect()
    }
}
