//! Directives, declarations and function bodies.

use super::tokens::{Cursor, Parsed, Token};
use super::{Function, Instruction, Statement, Unit, Variable};
use crate::error::LineTable;
use crate::limits;
use crate::types::{Space, Type};

pub fn parse(text: &str) -> Parsed<Unit<'_>> {
    let mut cursor = Cursor::new(text);
    let mut unit = Unit::default();
    while cursor.token != Token::End {
        cursor.item(&mut unit)?;
    }
    Ok(unit)
}

impl<'a> Cursor<'a> {
    fn item(&mut self, unit: &mut Unit<'a>) -> Parsed<()> {
        let external = self.accept(Token::Dotted("extern"));
        while matches!(self.token, Token::Dotted("visible" | "weak" | "common")) {
            self.advance();
        }
        match self.token {
            Token::Dotted("entry" | "func") => {
                unit.functions.extend(self.function(&mut unit.lines)?)
            }
            Token::Dotted("global" | "const" | "shared") => {
                unit.variables.extend(self.declaration(external)?)
            }
            Token::Dotted("version") => {
                self.advance();
                let Token::Number(_) = self.token else { return self.expected("a version") };
                self.advance();
            }
            Token::Dotted("target") => {
                self.advance();
                self.separated(Self::name)?;
            }
            Token::Dotted("address_size") => {
                self.advance();
                if !self.accept(Token::Number(super::Number::Integer(64))) {
                    return self.problem("only 64-bit addresses are supported");
                }
            }
            Token::Dotted("section") => self.skip_past('}')?,
            Token::Dotted("pragma" | "alias") => self.skip_past(';')?,
            Token::Dotted("file") => {
                self.advance();
                let number = self.count()?;
                if let Token::Text(name) = self.token {
                    unit.lines.files.insert(number, name.to_owned());
                }
                while matches!(self.token, Token::Text(_) | Token::Number(_) | Token::Mark(',')) {
                    self.advance();
                }
            }
            _ => return self.expected("a directive such as `.version`, `.entry` or `.global`"),
        }
        Ok(())
    }

    fn function(&mut self, lines: &mut LineTable) -> Parsed<Option<Function<'a>>> {
        let at = self.at;
        let mut function = Function {
            at,
            is_kernel: self.advance() == Token::Dotted("entry"),
            ..Function::default()
        };
        function.results = self.parameters()?;
        function.name = self.name()?;
        function.parameters = self.parameters()?;
        loop {
            let at = self.at;
            let Some(directive) = self.dotted() else { break };
            if directive == "pragma" {
                self.skip_past(';')?;
            }
            let mut extents = [1; 3];
            if matches!(self.token, Token::Number(_)) {
                extents
                    .iter_mut()
                    .zip(self.separated(Self::count)?)
                    .for_each(|(extent, count)| *extent = count);
            }
            match directive {
                "maxntid" => function.largest_block = Some(extents),
                "reqntid" => function.required_block = Some(extents),
                "reqnctapercluster" if extents != [1; 3] => function.cluster = Some(at),
                _ => {}
            }
        }
        if self.eat(';') {
            return Ok(None);
        }
        self.expect('{')?;
        lines.record(at, [0; 3], None);
        function.body = self.body(lines)?;
        Ok(Some(function))
    }

    fn parameters(&mut self) -> Parsed<Vec<Variable<'a>>> {
        if !self.eat('(') {
            return Ok(Vec::new());
        }
        self.list(')', |cursor| {
            if !matches!(cursor.token, Token::Dotted("param" | "reg")) {
                return cursor.expected("`.param`");
            }
            let prefix = cursor.attributes(false)?;
            cursor.declarator(prefix)
        })
    }

    fn declaration(&mut self, external: bool) -> Parsed<Vec<Variable<'a>>> {
        let prefix = self.attributes(external)?;
        let variables = self.separated(|cursor| cursor.declarator(prefix.clone()))?;
        self.expect(';')?;
        Ok(variables)
    }

    /// Everything in a declaration before the name.
    fn attributes(&mut self, external: bool) -> Parsed<Variable<'a>> {
        let at = self.at;
        let Some(space) = self.dotted().and_then(Space::parse) else {
            return self.expected("a state space");
        };
        let (mut ty, mut vector, mut align, mut typed, mut pointer) = (None, 1, 1, false, false);
        while let Token::Dotted(word) = self.token {
            let known = Type::parse(word);
            match word {
                "v2" => vector = 2,
                "v4" => vector = 4,
                "ptr" => pointer = true,
                "align" | "attribute" => {}
                "texref" | "samplerref" | "surfref" | "b128" => typed = true,
                _ if known.is_some() => (ty, typed) = (known, true),
                _ if pointer && Space::parse(word).is_some() => {}
                _ => return self.expected("a type"),
            }
            self.advance();
            if word == "attribute" {
                self.skip_past(')')?;
            } else if word == "align" {
                let count = self.count()?;
                if !count.is_power_of_two() || count > 1 << 16 {
                    return self
                        .expected("an alignment that is a power of two, up to 65536, before this");
                }
                // After `.ptr` it describes the memory pointed to.
                align = if pointer { align } else { count };
            }
        }
        if !typed {
            return self.expected("a type");
        }
        let bytes = ty.map_or(16, Type::bytes) * vector;
        let align = align.max(bytes);
        Ok(Variable {
            at,
            name: "",
            space,
            ty,
            vector,
            align,
            bytes,
            range: None,
            external,
            initial: Vec::new(),
        })
    }

    fn declarator(&mut self, mut variable: Variable<'a>) -> Parsed<Variable<'a>> {
        variable.at = self.at;
        variable.name = self.name()?;
        if self.eat('<') {
            variable.range = Some(self.count()?);
            self.expect('>')?;
        }
        let mut shape = Vec::new();
        while shape.len() < limits::NESTING && self.eat('[') {
            shape.push(if self.token == Token::Mark(']') { 0 } else { self.count()? });
            self.expect(']')?;
        }
        shape.extend((variable.vector > 1).then_some(variable.vector));
        let mut elements =
            shape.iter().fold(1u64, |product, &extent| product.saturating_mul(extent.into()));
        if self.eat('=') {
            if variable.ty.is_none() {
                self.skip_past('}')?;
                return Ok(variable);
            }
            let given = self.initialiser(&shape, 0, &mut variable.initial)?.into();
            if shape.first() == Some(&0) {
                elements = given;
            }
            if variable.initial.iter().any(|&(index, _)| u64::from(index) >= elements) {
                return self.problem(format!("too many initial values for `{}`", variable.name));
            }
        }
        let Ok(bytes) =
            elements.saturating_mul((variable.bytes / variable.vector).into()).try_into()
        else {
            return self.problem(format!("`{}` has 4 GiB or more", variable.name));
        };
        Ok(Variable { bytes, ..variable })
    }

    fn body(&mut self, lines: &mut LineTable) -> Parsed<Vec<Statement<'a>>> {
        let mut body = Vec::new();
        let mut depth = 0;
        loop {
            match self.token {
                Token::Mark('{') if depth == limits::NESTING => {
                    return self.problem("braces are nested too deeply");
                }
                Token::Mark('{') => {
                    self.advance();
                    depth += 1;
                    body.push(Statement::Open);
                }
                Token::Mark('}') => {
                    self.advance();
                    if depth == 0 {
                        return Ok(body);
                    }
                    depth -= 1;
                    body.push(Statement::Close);
                }
                Token::Mark(';') | Token::Dotted("pragma") => self.skip_past(';')?,
                Token::Dotted("loc") => self.location(lines)?,
                Token::Dotted(word) if word == "extern" || Space::parse(word).is_some() => {
                    let external = self.accept(Token::Dotted("extern"));
                    body.extend(
                        self.declaration(external)?
                            .into_iter()
                            .map(Box::new)
                            .map(Statement::Declare),
                    );
                }
                Token::Name(_) | Token::Mark('@') => body.extend(self.label_or_instruction()?),
                _ => return self.expected("an instruction, a declaration or `}`"),
            }
        }
    }

    /// `.loc 1 2 3, function_name label+4, inlined_at 1 2 3`, which no semicolon ends.
    fn location(&mut self, lines: &mut LineTable) -> Parsed<()> {
        let position = |cursor: &mut Self| Ok([cursor.count()?, cursor.count()?, cursor.count()?]);
        let at = self.at;
        self.advance();
        let (own, mut inlined_at) = (position(self)?, None);
        while self.eat(',') {
            if self.advance() == Token::Name("function_name") {
                self.scalar()?;
            } else {
                inlined_at = Some(position(self)?);
            }
        }
        lines.record(at, own, inlined_at);
        Ok(())
    }

    fn label_or_instruction(&mut self) -> Parsed<Option<Statement<'a>>> {
        let at = self.at;
        let guard = if self.eat('@') { Some(self.scalar()?) } else { None };
        let name = self.name()?;
        if guard.is_none() && self.eat(':') {
            return Ok(match self.token {
                Token::Dotted("callprototype" | "calltargets") => {
                    self.skip_past(';')?;
                    None
                }
                Token::Dotted("branchtargets") => {
                    self.advance();
                    Some(Statement::Targets(name, self.list(';', Self::name)?))
                }
                _ => Some(Statement::Label(name)),
            });
        }
        let modifiers = std::iter::from_fn(|| self.dotted()).collect();
        let operands = self.list(';', Self::operand)?;
        Ok(Some(Statement::Instruction(Instruction {
            at,
            guard,
            opcode: name,
            modifiers,
            operands,
        })))
    }
}
