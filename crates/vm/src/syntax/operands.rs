//! Operands and initialisers.

use super::tokens::{Cursor, Parsed, Token};
use super::{Initial, Number, Operand};

impl<'a> Cursor<'a> {
    pub fn operand(&mut self) -> Parsed<Operand<'a>> {
        if self.eat('(') {
            return Ok(Operand::List(self.list(')', Self::scalar)?));
        }
        if self.eat('[') {
            return self.address();
        }
        let first = self.vector_or_scalar()?;
        Ok(if self.eat('|') { Operand::Pair(Box::new([first, self.scalar()?])) } else { first })
    }

    fn vector_or_scalar(&mut self) -> Parsed<Operand<'a>> {
        if self.eat('{') {
            Ok(Operand::Vector(self.list('}', Self::scalar)?))
        } else {
            self.scalar()
        }
    }

    fn address(&mut self) -> Parsed<Operand<'a>> {
        let parts = self.separated(Self::vector_or_scalar)?;
        let address = match parts[..] {
            [Operand::Name(base)] => Operand::Address(Some(base), 0),
            [Operand::Offset(base, offset)] => Operand::Address(Some(base), offset),
            [Operand::Number(Number::Integer(offset))] => Operand::Address(None, offset),
            _ => Operand::Coordinates(parts),
        };
        self.expect(']')?;
        Ok(address)
    }

    pub fn scalar(&mut self) -> Parsed<Operand<'a>> {
        if self.eat('!') {
            return Ok(Operand::Not(self.name()?));
        }
        let Token::Name(name) = self.token else { return Ok(Operand::Number(self.constant()?)) };
        self.advance();
        Ok(match self.token {
            Token::Dotted(component) => {
                self.advance();
                Operand::Component(name, component)
            }
            Token::Mark('+' | '-') => Operand::Offset(name, self.terms()?),
            _ => Operand::Name(name),
        })
    }

    fn literal(&mut self) -> Parsed<Number> {
        let negative = self.eat('-');
        let Token::Number(number) = self.token else { return self.expected("an operand") };
        self.advance();
        Ok(match number {
            _ if !negative => number,
            Number::Integer(x) => Number::Integer(x.wrapping_neg()),
            Number::Single(bits) => Number::Single(bits ^ 1 << 31),
            Number::Double(x) => Number::Double(-x),
        })
    }

    fn integer(&mut self) -> Parsed<i64> {
        match self.literal()? {
            Number::Integer(x) => Ok(x),
            _ => self.expected("an integer before this"),
        }
    }

    fn product(&mut self, mut product: i64) -> Parsed<i64> {
        while self.eat('*') {
            product = product.wrapping_mul(self.integer()?);
        }
        Ok(product)
    }

    /// The sum of any `+ a*b - c` that follows.
    fn terms(&mut self) -> Parsed<i64> {
        let mut sum = 0i64;
        while self.eat('+') || self.token == Token::Mark('-') {
            let first = self.integer()?;
            sum = sum.wrapping_add(self.product(first)?);
        }
        Ok(sum)
    }

    fn constant(&mut self) -> Parsed<Number> {
        Ok(match self.literal()? {
            Number::Integer(first) => {
                Number::Integer(self.product(first)?.wrapping_add(self.terms()?))
            }
            float => float,
        })
    }

    /// Reads the value of an array whose inner dimensions are `shape`, starting at element `first`.
    /// Returns the element after the last one that it covers.
    pub fn initialiser(
        &mut self,
        shape: &[u32],
        first: u32,
        values: &mut Vec<(u32, Initial<'a>)>,
    ) -> Parsed<u32> {
        let Some((_, inner)) = shape.split_first() else {
            values.push((first, self.initial()?));
            return Ok(first.saturating_add(1));
        };
        let stride = inner.iter().fold(1u32, |product, &extent| product.saturating_mul(extent));
        let mut next = first;
        self.expect('{')?;
        self.list('}', |cursor| {
            cursor.initialiser(inner, next, values)?;
            next = next.saturating_add(stride);
            Ok(())
        })?;
        Ok(next)
    }

    fn initial(&mut self) -> Parsed<Initial<'a>> {
        if matches!(self.token, Token::Name(_)) {
            return self.initial_address(None);
        }
        match self.constant()? {
            Number::Integer(mask) if self.eat('(') => {
                let address = self.initial_address(Some(mask.trailing_zeros() / 8 % 8))?;
                self.expect(')')?;
                Ok(address)
            }
            number => Ok(Initial::Number(number)),
        }
    }

    fn initial_address(&mut self, byte: Option<u32>) -> Parsed<Initial<'a>> {
        let mut name = self.name()?;
        if name == "generic" && self.eat('(') {
            name = self.name()?;
            self.expect(')')?;
        }
        Ok(Initial::Address { name, offset: self.terms()?, byte })
    }
}
